from sif.responders.asking import answers_to, ask
from sif.responders.base import Query, Reply


class Backwards:
    def __init__(self):
        self.asked = []

    def answer(self, queries):
        self.asked = list(queries)
        for query in reversed(self.asked):
            for sample in range(query.samples):
                yield Reply(query.index, None if query.prompt == "no" else f"{query.prompt}{sample}")


def test_replies_come_in_the_order_of_their_queries():
    queries = [Query(index, prompt, b"") for index, prompt in enumerate(["a", "no", "c"])]
    assert answers_to(Backwards(), queries) == ["a0", "", "c0"]


def test_samples_come_together():
    replies = ask(Backwards(), [Query(0, "a", b"", samples=2), Query(1, "b", b"", samples=2)])
    assert [[reply.text for reply in each] for each in replies] == [["a0", "a1"], ["b0", "b1"]]


def test_stored_replies_come_before_anything_is_asked():
    responder, fresh = Backwards(), []
    replies = ask(responder, [Query(1, "b", b"")], [Reply(0, "old")], fresh.append)
    assert next(replies) == [Reply(0, "old")] and not responder.asked
    assert list(replies) == [[Reply(1, "b0")]] == [fresh]
