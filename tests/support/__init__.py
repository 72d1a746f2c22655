"""The rigs that the tests share: projects, servers on loopback, fake drivers and outside tools."""
