"""A simulated network round the real `Replica`, for schedules that sockets would rarely give.

Every message, job, timer and fsync is an event, and a seeded scheduler picks the next one.
"""
