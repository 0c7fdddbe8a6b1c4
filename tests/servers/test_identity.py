from draftset.servers.identity import Identity, recognise

ODDS = [{"a": 0.5, "b": 0.3}]
OTHER_ODDS = [{"a": 0.2, "c": 0.6}]


def test_a_reading_without_odds_is_completed_by_a_later_one():
    known = []
    first = recognise(Identity(folder="kimi"), known)
    assert recognise(Identity(folder="kimi", odds=ODDS), known) == first
    assert "other weights" in Identity(folder="kimi", odds=OTHER_ODDS).difference(known[0])


def test_the_same_weights_in_another_folder_are_no_difference_but_get_another_name():
    here, there, known = Identity(folder="a", odds=ODDS), Identity(folder="b", odds=ODDS), []
    assert not there.difference(here)
    assert recognise(here, known) != recognise(there, known)


def test_without_odds_another_folder_means_other_weights():
    assert Identity(folder="b").difference(Identity(folder="a")) == "other weights (b, not a)"
