"""Work that is done ahead changes nothing of what cloud-init reads."""

import json

from handoff import ahead


def counting_parser():
    texts = []

    def load(text, default=None, allowed=(dict,)):
        texts.append(text)
        return json.loads(text) or default

    return ahead.remembering(load), texts


def test_a_configuration_is_parsed_once_and_each_reader_gets_its_own_copy():
    load, texts = counting_parser()
    load('{"a": [1]}', default={})["a"].append(2)
    assert load('{"a": [1]}', default={}) == {"a": [1]}
    assert load('{"a": [3]}', default={}) == {"a": [3]}
    assert len(texts) == 2


def test_an_empty_result_and_other_callers_always_reach_the_parser():
    load, texts = counting_parser()
    for _ in range(2):
        assert load("null", default={}) == {}
        assert load("null", default=[1], allowed=(list,)) == [1]
    assert len(texts) == 4
