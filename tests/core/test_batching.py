from zqba.core.batching import groups_of


def test_groups_share_a_key_and_are_as_few_and_as_equal_as_they_can_be():
    groups = groups_of(range(14), lambda number: number % 2, lambda _: 3)
    assert groups == [[0, 2], [4, 6, 8], [10, 12], [1, 3], [5, 7, 9], [11, 13]]


def test_one_large_item_does_not_part_all_the_others():
    groups = groups_of([3] * 15 + [0], lambda _: None, lambda capacity: capacity)
    assert list(map(len, groups)) == [3, 3, 3, 3, 3, 1]


def test_large_items_that_stand_together_do_not_overfill_a_group():
    for group in groups_of([64] * 460 + [8] * 52, lambda _: None, lambda capacity: capacity):
        assert sum(1 / capacity for capacity in group) <= 1 + 1 / 8
