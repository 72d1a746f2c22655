def scale(value, factor):
    return value * factor


def shift(value):
    if value < 0:
        return 0
    return value + 1


def unused():
    return None
