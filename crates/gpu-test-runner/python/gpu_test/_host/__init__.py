"""Shows plugins one whole session, however many processes run the tests.

One session is the host: the last worker, or a controller that runs no tests. The others write their
reports to a log, from which the host replays those that the supervisor has made final.
"""
