"""Accounts that share a limit."""

from hypothesis import given
from hypothesis import strategies as st

from agentloop import Pool, Usage
from agentloop.core.budget.ledger import NOTHING, Account, Amount


def test_what_is_left_is_split_again_when_a_member_goes():
    pool = Pool(900)
    first, second, third = (Account(pool) for _ in range(3))
    assert first.room().share.tokens == 300
    first.settle(Usage(100), NOTHING)
    assert (first.room().share.tokens, second.room().share.tokens) == (200, 300)
    third.close()
    assert first.room().share.tokens == second.room().share.tokens == 400


def test_what_one_holds_is_not_free_for_another():
    pool = Pool(900)
    first, second = Account(pool), Account(pool)
    first.hold(Amount(700), in_flight=True)
    assert (second.room().free.tokens, second.room().crowded) == (200, True)
    first.settle(Usage(100), keep=Amount(50))
    assert (second.room().free.tokens, second.room().crowded) == (750, False)


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0, 1))))
def test_no_interleaving_overspends(moves):
    pool = Pool(10_000)
    parent = Account(pool)
    accounts, held = [Account(pool), Account(pool), Account(parent), Account(parent)], {}
    for who, part in moves:
        if who in held:
            accounts[who].settle(Usage(int(held.pop(who) * part)), NOTHING)
        else:
            held[who] = accounts[who].room().free.tokens * part
            accounts[who].hold(Amount(held[who]), in_flight=True)
        assert pool.spent_tokens + sum(held.values()) <= 10_000 + 1e-6
