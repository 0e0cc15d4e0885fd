from vqseg.analysis.quality import ranked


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


def test_without_doubt_the_odd_come_next_and_then_those_nearest_to_a_limit():
    levels = {"far": 0.1, "odder": 0.2, "odd": 0.3, "near": 0.9, "past": 1.2}
    checks = {name: {"registration": level} for name, level in levels.items()}
    assert ranked(checks, {"odd", "odder"}) == ["past", "odder", "odd", "near", "far"]


def test_an_undefined_check_counts_as_the_worst():
    nan = float("nan")
    checks = {"sure": {"doubt": 0.1}, "unsure": {"doubt": nan}, "off": {"registration": 2.0}}
    checks |= {"unknown": {"registration": nan}, "alien": {"novelty": nan}}
    assert ranked(checks) == ["alien", "unknown", "off", "unsure", "sure"]
