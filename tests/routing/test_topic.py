from hypothesis import given, settings
from hypothesis import strategies as st

from redmq_server.routing.trie import Trie

texts = st.lists(st.sampled_from(["a", "b", "", "*", "#", "a*"]), max_size=6).map(".".join)


def words(text):
    return text.split(".") if text else []


def plainly_matches(pattern, key):
    if not pattern:
        return not key
    if pattern[0] == "#":
        return any(plainly_matches(pattern[1:], key[start:]) for start in range(len(key) + 1))
    return bool(key) and pattern[0] in ("*", key[0]) and plainly_matches(pattern[1:], key[1:])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(texts, st.booleans()), max_size=25), st.lists(texts, min_size=1, max_size=10))
def test_the_trie_agrees_with_a_plain_matcher_as_patterns_come_and_go(patterns, keys):
    trie = Trie()
    for number, (pattern, _) in enumerate(patterns):
        trie.add(pattern, number)
    kept = {number: pattern for number, (pattern, keep) in enumerate(patterns) if keep}
    for number, (pattern, keep) in enumerate(patterns):
        if not keep:
            trie.remove(pattern, number)
    for key in keys:
        expected = [number for number, pattern in kept.items() if plainly_matches(words(pattern), words(key))]
        assert sorted(trie.match(key)) == expected
        assert sorted(number for number, _ in trie.near(key)) == [number for number in kept if number not in expected]
    for number, pattern in kept.items():
        trie.remove(pattern, number)
    assert not trie


def test_patterns_that_would_take_a_backtracking_matcher_for_ever_are_matched(rig):
    rig.bind("topic@#.#.#.#.#.#.#.#.x", "hashes")
    rig.bind("topic@" + "#.a." * 40 + "x", "mixed")
    assert rig.reaches("topic@" + "a." * 99 + "y") == []
    assert rig.reaches("topic@" + "a." * 99 + "x") == ["hashes", "mixed"]
    assert rig.explain("topic@" + "a." * 99 + "y").destinations == []


def test_many_bindings_of_one_pattern_come_and_go(rig):
    records = [rig.bind("topic@a.*", f"q{number:02}") for number in range(30)]
    for record in records[:-2]:
        rig.router.remove_binding(record)
    assert rig.reaches("topic@a.b") == ["q28", "q29"]
