"""The four steps on bare vectors, and the rules that a site keeps against any server."""

import stat
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from fairfl_flower.security.disclosure import Declined
from fairfl_flower.security.secagg import group as groups
from fairfl_flower.security.secagg import masks
from fairfl_flower.security.secagg.fixed_point import NARROW, WIDE, TooLarge
from fairfl_flower.security.secagg.group import Group, threshold_for
from fairfl_flower.security.secagg.keyring import KEYRING_FILE, Keyring, Spent
from fairfl_flower.storage import Damaged


class Sum:
    """A server that has taken `count` sites through step 2, all but the last `silent`."""

    def __init__(self, count, silent=0, keyrings=None):
        self.keyrings = keyrings or {f"s{k}": Keyring(site=f"s{k}") for k in range(count)}
        self.group = Group({site: each.spare.advert for site, each in self.keyrings.items()})
        self.roster = list(self.keyrings)[: count - silent]
        self.sealed = {site: self.keyrings[site].share(self.group) for site in self.roster}

    def masked(self, site, vector, **changes):
        vector = np.array(vector, np.uint32)
        received = {peer: boxes[site] for peer, boxes in self.sealed.items() if site in boxes}
        request = {"id": self.group.id, "roster": self.roster, "received": received}
        self.keyrings[site].mask([vector], **request | {"round": 1, "answer": "a", "context": "c"} | changes)
        return vector

    def seeds(self, survivors, helpers):
        shares = {site: self.keyrings[site].reveal(self.group.id, survivors) for site in helpers}
        return {
            owner: masks.recover(
                self.group, owner, {site: each[owner] for site, each in shares.items() if owner in each}
            )
            for owner in self.roster
        }

    def total(self, vectors, helpers):
        total = np.sum([self.masked(*each) for each in vectors.items()], axis=0, dtype=np.uint32)
        masks.unmask([total], self.group, vectors, self.seeds(list(vectors), helpers), "c")
        return total


def test_the_thresholds_are_as_documented():
    assert [threshold_for(n) for n in (2, 3, 4, 5, 6, 7, 10, 31, 500)] == [3, 3, 3, 4, 5, 5, 7, 21, 21]


def test_no_split_story_yields_enough_shares_to_unmask_one_site_or_two():
    """It would take the mask keys of the rest of their roster. A site gives up few shares of such keys."""
    for count in range(3, groups.NEIGHBOURHOOD + 1):
        least = threshold_for(count)
        for targets, roster in product((1, 2), range(least, count + 1)):
            given = targets * (roster - least) + (count - targets) * (count - least)
            assert given < (roster - targets) * least


@settings(max_examples=15)
@given(st.integers(3, 10), st.data())
def test_the_sum_is_exact_with_drop_outs_at_every_step(count, data):
    losses = st.lists(st.integers(0, count - threshold_for(count)), min_size=3, max_size=3)
    unshared, unmasked, unhelpful = sorted(data.draw(losses))
    run = Sum(count, unshared)
    inputs = np.random.default_rng(count).integers(2**32, size=(count - unmasked, 9), dtype=np.uint32)
    total = run.total(dict(zip(run.roster, inputs, strict=False)), run.roster[: count - unhelpful])
    assert total.tolist() == [sum(column) % 2**32 for column in inputs.T.tolist()]


def test_a_large_group_masks_only_between_neighbours(monkeypatch):
    monkeypatch.setattr(groups, "NEIGHBOURHOOD", 7)
    run = Sum(20)
    assert {len(boxes) for boxes in run.sealed.values()} == {6}
    assert run.total({site: [1, 2] for site in run.roster[1:]}, run.roster[2:]).tolist() == [19, 38]
    assert not run.group.suffice({*run.roster} - {*run.group.neighbourhood("s0")[:3]})


def test_all_that_the_server_holds_of_one_site_is_uniform():
    """Also once it has removed each mask whose seed it recovers. The input is as far from uniform as any."""
    run, zeros = Sum(4), np.zeros(1 << 17)
    held = {site: run.masked(site, zeros) for site in run.roster}
    seeds = run.seeds(run.roster[:3], run.roster[:3])
    # The last site's vector came after it had been given up for lost.
    stripped, late = held["s0"].copy(), held["s3"].copy()
    masks.add_mask([stripped], seeds["s0"], "c", -1)
    masks.add_pair_masks([stripped], run.group, "s3", seeds["s3"], ["s0"], "c")
    masks.add_pair_masks([late], run.group, "s3", seeds["s3"], run.roster, "c")

    def looks_uniform(vector):
        steps = np.diff(vector)
        columns = np.c_[steps.view(np.uint8).reshape(-1, 4), vector[1:].view(np.uint8).reshape(-1, 4)].T
        return all(chisquare(np.bincount(each, minlength=256)).pvalue > 1e-9 for each in columns)

    assert all(map(looks_uniform, [held["s0"], stripped, late]))
    assert not looks_uniform(held["s0"] >> 1)
    # No part of the key stream comes twice.
    assert len(np.unique(stripped.view(np.uint64))) == len(zeros) // 2


def test_each_sum_has_new_masks_and_so_has_each_context():
    first = Sum(3)
    before = first.masked("s0", [0] * 8)
    assert (Sum(3, keyrings=first.keyrings).masked("s0", [0] * 8, round=2) != before).all()
    run = Sum(3)
    total = run.masked("s0", [1] * 4, context="another model") + run.masked("s1", [1] * 4)
    total += run.masked("s2", [1] * 4)
    masks.unmask([total], run.group, run.roster, run.seeds(run.roster, run.roster), "c")
    assert (total != 3).all()


def test_masks_cover_one_vector_and_an_answer_goes_into_one_sum():
    run = Sum(4)
    first = run.masked("s0", [1, 2])
    assert (run.masked("s0", [1, 2]) == first).all()
    for vector, changes in (([1, 3], {}), ([1, 2], {"context": "d"}), ([1, 2], {"roster": run.roster[:3]})):
        with pytest.raises(Spent, match="another answer"):
            run.masked("s0", vector, **changes)
    again = Sum(3, keyrings={site: run.keyrings[site] for site in run.roster[:3]})
    for round in (1, 0):
        with pytest.raises(Spent, match="another sum"):
            again.masked("s0", [1, 2], round=round)
    with pytest.raises(Declined, match="unused public keys"):
        run.keyrings["s0"].share(run.group)


def test_a_site_enforces_the_threshold_itself():
    with pytest.raises(Declined, match="fewer than 3"):
        Sum(2)
    run = Sum(7)
    with pytest.raises(Declined, match="fewer than 5"):
        run.masked("s0", [1], roster=run.roster[:4])
    run.masked("s0", [1])
    for survivors in (run.roster[:4], ["s0"] * 7, [*run.roster[:4], "made up"], run.roster[1:]):
        with pytest.raises(Declined):
            run.keyrings["s0"].reveal(run.group.id, survivors)


def test_shares_open_only_from_their_sender_and_in_their_group():
    run, other = Sum(3), Sum(3)
    for box in (run.sealed["s2"]["s0"], run.sealed["s0"]["s1"], other.sealed["s1"]["s0"], b""):
        with pytest.raises(Declined, match="missing or altered"):
            run.masked("s0", [1], received={"s1": box, "s2": run.sealed["s2"]["s0"]})


def test_a_restarted_site_gives_one_share_of_each_pair_and_forgets_the_rest(tmp_path):
    run, file = Sum(4), tmp_path / KEYRING_FILE
    run.masked("s0", [1])
    member = run.keyrings["s0"].current
    file.write_text(run.keyrings["s0"].model_dump_json())

    def reveal(survivors):
        with Keyring.opened(tmp_path, "s0") as keyring:
            return keyring.reveal(run.group.id, survivors)

    given = reveal(run.roster[:3])
    assert (given["s1"], given["s3"]) == (member.held["s1"][:16], member.held["s3"][16:])
    assert reveal(run.roster[2::-1]) == given
    with pytest.raises(Declined, match="other survivors"):
        reveal(run.roster)
    for secret in (*dict(member.seeds).values(), member.held["s1"][16:], member.held["s3"][:16]):
        assert secret.hex() not in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_text(file.read_text()[:-9])
    with pytest.raises(Damaged, match="start a new run"):
        reveal(run.roster)


@pytest.mark.parametrize("form", [NARROW, WIDE], ids=["narrow", "wide"])
@settings(max_examples=20)
@given(st.lists(st.integers(1, 10**6), min_size=3, max_size=40), st.floats(-1, 1))
def test_sums_at_the_limit_do_not_overflow_and_are_within_half_a_step_a_site(form, sizes, fraction):
    values, parts = form.limit * np.array([1, -1, fraction]) * (1 - 1e-12), np.divide(sizes, sum(sizes))
    layouts, vectors = zip(
        *(form.encode({"x": values}, part=each, scale=each) for each in parts), strict=True
    )
    total = form.decode(layouts[0], np.sum(vectors, axis=0, dtype=vectors[0].dtype))["x"]
    np.testing.assert_allclose(total, values, rtol=1e-14, atol=len(sizes) * form.step / 2)


@pytest.mark.parametrize("value", [100.01, -100.01, np.inf, np.nan])
def test_a_value_that_could_overflow_is_refused(value):
    with pytest.raises(TooLarge):
        NARROW.encode({"x": np.array([0, value])}, part=0.25, scale=0.25)


def test_a_layout_holds_no_value():
    one, other = (
        WIDE.encode({"a": [x, None], "b": {"c": np.array([k, 2])}}, part=1)[0] for x, k in ((0, 1), (0.5, 77))
    )
    assert one == other
    with pytest.raises(TypeError, match="only numbers"):
        WIDE.encode({"a": "text"}, part=1)
