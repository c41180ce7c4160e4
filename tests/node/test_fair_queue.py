from collections import Counter

from dflc_node.node.driver.fair_queue import FairQueue


def filled(ordering, trust, presence=(1, 1, 1)):
    buffers = FairQueue(ordering)
    buffers.rank(trust, presence)
    for proposer in (2, 1, 0):
        for number in range(200):
            buffers.push(proposer, 5, 1, (proposer, number))
    return buffers


def served(buffers, count):
    return [buffers.pop() for _ in range(count)]


def test_service_follows_trust_times_presence_and_nobody_starves():
    order = served(filled("trust", (1, 1, 0), presence=(1, 0.5, 1)), 160)
    shares = Counter(proposer for proposer, _ in order)
    assert order[0] == (0, 0)
    assert abs(shares[0] - 100) <= 1 and abs(shares[1] - 50) <= 1 and abs(shares[2] - 10) <= 1
    assert [number for proposer, number in order if proposer == 1] == list(range(shares[1]))


def test_fifo_ignores_trust():
    assert served(filled("fifo", (1, 1, 0)), 200) == [(2, number) for number in range(200)]


def test_an_idle_buffer_saves_up_no_credit():
    buffers = filled("trust", (1, 1, 1))
    served(buffers, 300)
    for number in range(50):
        buffers.push(3, 4, 1, (3, number))
    assert Counter(proposer for proposer, _ in served(buffers, 40))[3] in (9, 10, 11)


def test_items_are_counted_against_their_sender():
    buffers = filled("trust", (1, 1, 1))
    served(buffers, 10)
    assert (buffers.held[5], buffers.held[0]) == (590, 0)
