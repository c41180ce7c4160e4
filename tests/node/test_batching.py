from dflc_node.node.driver.batching import Waves, framed_in_waves
from dflc_node.wire.messages import Aux, BulkMessage, BVal, Ready, Term


def test_a_wave_ends_with_the_vote_for_its_last_proposer():
    waves = Waves()
    for vote in (BulkMessage(None, None), Ready(1, 0, bytes(32)), Aux(1, 0, 0, 1)):
        assert [waves.ends_one(vote, 3) for _ in range(3)] == [False, False, True]


def test_an_unusual_vote_waits_for_no_wave_and_a_term_for_the_next():
    assert Waves().ends_one(BVal(1, 0, 0, 0), 3)
    assert not Waves().ends_one(Term(1, 0, 1), 3)


def test_a_wave_of_votes_is_the_same_bytes_in_any_order():
    wave = [Aux(round=1, proposer=proposer, epoch=0, bit=1) for proposer in range(40)]
    assert framed_in_waves(wave) == framed_in_waves(wave[::-1])
