"""Bringing a catalog up to date with its source. No reply is stored here."""

import time
from collections.abc import Iterator

import xxhash

from draftset.digest import opening_of
from draftset.prompts.archives import unpacked
from draftset.prompts.credentials import credential_in
from draftset.prompts.files import LOG, SourceFile, Unreadable, format_of
from draftset.prompts.jsonfiles import json_line
from draftset.prompts.notes import Notes
from draftset.prompts.reading import Reading, naming_faults
from draftset.prompts.screening import Screen
from draftset.prompts.sglang_log import event_of
from draftset.prompts.shown import shown_text
from draftset.prompts.skips import Skip, printable
from draftset.prompts.sources import Source
from draftset.recorded.catalog import Catalog, Catalogs, Entry, KnownFile
from draftset.recorded.dataset import RecordedDataset
from draftset.recorded.doubts import Doubts
from draftset.recorded.id_calls import IdChecks
from draftset.recorded.lines import Lines, head_of, is_of_lines
from draftset.recorded.reader import Found, Reader
from draftset.recorded.text_rows import TextRow
from draftset.records import Conversation

_PIECE_ENTRIES = 50_000
_CHARS_A_TOKEN = 4


class Scan:
    def __init__(self, dataset: RecordedDataset, catalog: Catalog, source: Source) -> None:
        self._dataset = dataset
        self._catalog = catalog
        self._catalogs = Catalogs(dataset.output)
        self._source = source
        self._criteria = dataset.criteria
        self._notes = Notes(source)
        self._reader = Reader(dataset.settings, dataset.tokenizer, self._notes)
        self._checks = IdChecks(dataset.tokenizer)
        self._doubts = None if catalog.pieces else Doubts(dataset.settings.source)
        self._entries: list[Entry] = []
        self._seen: set[int] = set()
        self._stamp = ""  # of the file in hand
        self._by_holder: dict[str, list[int]] = {}
        self._by_head: dict[str, list[int]] = {}
        self._by_sample: dict[int, int] = {}
        self._met_again: set[int] = set()  # files of which a line was among the new ones
        for number, known in catalog.files.items():
            self._by_sample |= dict.fromkeys([] if known.is_gone else known.samples, number)
            self._by_holder.setdefault(known.holder, []).append(number)
            self._by_head.setdefault(known.head, []).append(number)
        self._has_news = self._has_text = False

    def run(self) -> None:
        catalog = self._catalog
        for holder in self._source.files(self._is_known):
            if not self._has_news:
                self._has_news = True
                self._evaluations = self._dataset.evaluations()
                self._criteria.require_known_languages()
                tokens = self._dataset.tokenizer.control_tokens
                self._screen = Screen(tokens, self._evaluations, self._criteria)
            for file in unpacked([holder]):
                with naming_faults(printable(file.name)):
                    self._read(file, printable(holder.name))
        if self._has_news:
            catalog.provenance = self._source.provenance()
            about_columns = 0 if self._has_text else len(self._notes.columns.describe())
            catalog.notes = self._notes.lines()[about_columns:]
        for number in self._met_again - self._seen:  # it was edited, and not rotated away
            catalog.files.pop(number, None)
        for number, known in catalog.files.items():
            known.is_gone = number not in self._seen
        if self._doubts:  # later readings see too little of the source to doubt its columns
            self._reader.check_columns()
        self._catalogs.add(catalog, self._entries)

    def _is_known(self, name: str, stamp: str) -> bool:
        name = printable(name)
        self._stamp, wanted = stamp, (name, stamp, self._dataset.rules)
        files, numbers = self._catalog.files, self._by_holder.get(name, [])
        alike = [
            n for n in numbers if (e := files.get(n)) and (e.holder, e.stamp, e.rules) == wanted
        ]
        self._seen.update(alike)
        return bool(stamp and alike)

    def _read(self, file: SourceFile, holder: str) -> None:
        if not file.path.exists() and not file.path.is_symlink():
            return  # it was rotated just now, and is found under its new name next time
        if not is_of_lines(file):
            number, known = self._begin(file, holder, "")
            for line, value in self._reader.rows.values(file):
                self._add(number, known, line, known.lines, value)
                known.lines += 1
        else:
            head = head_of(file)
            number, known = self._carried_on(file, holder, head) or self._begin(file, holder, head)
            self._read_lines(file, number, known)
        known.stamp = self._stamp

    def _carried_on(self, file: SourceFile, holder: str, head: str) -> tuple[int, KnownFile] | None:
        """The file that this one was before it grew, or was renamed or compressed."""
        name = printable(file.name)
        for number in self._by_head.get(head, []) if head else []:
            known = self._catalog.files.get(number)
            if known is None or number in self._seen:
                continue
            with Lines(file) as lines:
                is_same = lines.mark_before(known.offset) == known.mark
            sizes = {stamp.partition(" ")[0] for stamp in (known.stamp, self._stamp)}
            was_edited = known.name == name and (not is_same or len(sizes) == 1)
            if was_edited or (is_same and known.rules != self._dataset.rules):
                del self._catalog.files[number]
            elif is_same:
                self._seen.add(number)
                known.name, known.holder, known.stamp = name, holder, ""
                return number, known
        return None

    def _begin(self, file: SourceFile, holder: str, head: str) -> tuple[int, KnownFile]:
        files, name = self._catalog.files, printable(file.name)
        for number in self._by_holder.get(holder, []):
            if number in files and files[number].name == name and not files[number].head:
                del files[number]  # it is replaced, and not rotated
        number = max(time.time_ns(), next(reversed(files), 0) + 1)  # never that of an earlier one
        files[number] = KnownFile(name, holder, self._dataset.rules, head=head)
        self._seen.add(number)
        return number, files[number]

    def _read_lines(self, file: SourceFile, number: int, known: KnownFile) -> None:
        is_log, known.is_torn = format_of(file.name) == LOG, False
        with Lines(file) as lines:
            lines.go_to(at := known.offset)
            count = known.lines
            for line in lines:
                if line and not line.endswith(b"\n") and (is_log or _is_torn(line)):
                    known.is_torn = not line.isspace()  # it is read once it is whole
                    break
                count += 1
                try:
                    if line and is_log and not (event_of(line)[0] or line.startswith(b"{")):
                        known.other_lines += not line.isspace()
                    elif not (line and line.isspace()):
                        self._add(number, known, count, at, line)
                        if line and known.log:
                            self._sample(known, count, line)
                except Unreadable as fault:
                    raise Unreadable(count, fault.problem) from None
                at = lines.offset
        with Lines(file) as lines:
            known.offset, known.lines, known.mark = at, count, lines.mark_before(at)

    def _sample(self, known: KnownFile, count: int, line: bytes) -> None:
        """So that a log is known again even if its first line is edited out."""
        hashed = xxhash.xxh3_64_intdigest(line)
        if hashed in self._by_sample:
            self._met_again.add(self._by_sample[hashed])
        if count >> len(known.samples):  # each twice as far in as the last
            known.samples.append(hashed)

    def _add(self, number: int, known: KnownFile, line: int, at: int, given: object) -> None:
        place = f"{known.name}:{line}"
        try:
            entries = list(
                self._entries_of(self._reader.read(place, given), known, number, line, at)
            )
        except Skip as skip:
            entries = [Entry(number, line, at, skip.reason, skip.detail)]
        for entry in entries:
            self._entries.append(entry)
            if self._doubts:
                self._doubts.count(place, entry.skipped, entry.detail)
                self._doubts.check_early()
        if len(self._entries) >= _PIECE_ENTRIES:
            self._catalogs.add(self._catalog, self._entries)
            self._entries = []

    def _entries_of(self, found: Found | None, known: KnownFile, *where: int) -> Iterator[Entry]:
        number, line, at = where
        if found is None:
            return
        if isinstance(found, TextRow):
            conversation, self._has_text = found.conversation, True
            known.log = known.log or self._notes.log
            self._screen_text(found)
            question = next(m["content"] for m in conversation.messages if m["role"] == "user")
            tokens = (
                sum(len(f"{e.reasoning}{e.content}") for _, e in found.replies) // _CHARS_A_TOKEN
            )
            name = bytes.fromhex(self._dataset.name_of(found))
            sample_id, opening = conversation.sample_id, opening_of(question)
            yield Entry(
                number, line, at, "", "", name, sample_id, opening, tokens, len(found.replies)
            )
        else:
            known.log = "sglang" if found.is_logged else known.log
            prompt, output = self._checks.texts(found.calls[-1])
            screens = self._dataset.settings.skips_credentials(found.is_logged)
            self._screen_ids(prompt, output, credentials=screens)
            if self._criteria:
                self._criteria.check_length(len(found.calls[-1].prompt_ids))
                self._criteria.check_language(self._checks.frame.questions(prompt))
            opening = opening_of(self._checks.frame.first_question(prompt))
            for call in found.calls:
                names = call.digest, found.sample_id, opening, len(call.output_ids), 0
                yield Entry(number, line, at, "", "", *names, call.end, self._checks.starts(call))

    def _screen_text(self, row: TextRow) -> None:
        conversation = row.conversation
        shown = shown_text(conversation.messages, conversation.tools, recorded_history=True)
        (screened,) = self._screen([Reading("", {}, conversation, shown)])
        if isinstance(screened.outcome, Skip):
            raise screened.outcome
        if self._dataset.settings.skip_credentials:  # reading saw no reply beside the messages
            _refuse_credentials("\n".join(map(str, row.replies[-1][1])))

    def _screen_ids(self, prompt: str, output: str, *, credentials: bool) -> None:
        if self._dataset.decontaminate:
            asked = [{"role": "user", "content": q} for q in self._checks.frame.questions(prompt)]
            if copies := self._evaluations.copied_by({0: Conversation("", "", asked, [])}):
                raise Skip("contaminated", f"a near copy of {copies[0]}")
        if credentials:
            # A key must stand apart from the token that ends its message.
            _refuse_credentials(f"{prompt}\n{output}".replace("<", " <"))


def _is_torn(line: bytes) -> bool:
    return isinstance(json_line(line[event_of(line)[1] :].decode(errors="replace")), Skip)


def _refuse_credentials(text: str) -> None:
    if kind := credential_in(text):
        raise Skip("credentials", f"it holds what looks like a secret ({kind})")
