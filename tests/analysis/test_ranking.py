from vqseg.analysis.ranking import ranked


def test_novel_cases_come_first_however_sure_the_model_is():
    checks = {
        "unchecked": {},
        "sure": {"doubt": 0.0, "novelty": 1.0},
        "doubtful": {"doubt": 0.9, "novelty": 0.2},
        "twin": {"doubt": 0.9, "novelty": 0.7},
        "failing": {"registration": 9.0, "novelty": 0.1},
        "novel": {"doubt": 0.5, "novelty": 1.1},
        "alien": {"doubt": 0.0, "novelty": 4.0},
    }
    assert ranked(checks) == ["alien", "novel", "failing", "doubtful", "twin", "sure", "unchecked"]
