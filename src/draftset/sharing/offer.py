"""Another output's replies, as they are now. Nothing is written there, and a run may be live."""

from collections.abc import Iterator

import msgspec

from draftset.store.attempts import IndexedAttempt, Judge, Marks, PackedAttempt, judged_again
from draftset.store.index import Index
from draftset.store.store import Store


class Offer:
    def __init__(self, store: Store, rules: Judge) -> None:
        """Every verdict is that of our `rules`."""
        self.store = store
        self._rules = rules
        # In this order, whatever a live run finishes or seals meanwhile is seen at a later step.
        self.beginnings = store.beginnings.by_key
        self._unsealed = [judged_again(each, rules) for each in store.journal.unsealed()]
        self.index = Index(store.folder, store.segments, rules)
        store.steadily(self.index.update)
        for packed in self._unsealed:
            self.index.insert(msgspec.convert(packed, IndexedAttempt, from_attributes=True))
        self.disowned = store.disowned()

    def read(self, wanted: Marks) -> Iterator[PackedAttempt]:
        """About oldest first. What the other output has dropped meanwhile is passed over."""
        sealed = Marks(wanted)
        unsealed = list(filter(sealed.take, self._unsealed))
        for packed in self.store.find(sealed):
            yield judged_again(packed, self._rules)
        yield from unsealed
