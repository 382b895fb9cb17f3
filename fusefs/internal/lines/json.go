package lines

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"mqfs/backend"
	"mqfs/fusefs/internal/jsonl"
	"mqfs/fusefs/internal/producer"
)

const (
	// A byte of a body takes at most six in JSON. The allowance is for the other fields.
	jsonExpansion = 6
	jsonAllowance = 256 << 10

	// Each write earns credit for parsing this many bytes of the unfinished line. That keeps
	// the cost of a line that comes a byte at a time in proportion to its length.
	creditPerWrite = 1 << 10
	creditPerByte  = 4
)

// OpenJSON is Open for JSON Lines, in which each line describes a message.
func (c *Config) OpenJSON(ctx context.Context, t producer.Target) (*Writer, error) {
	return c.open(ctx, t, &jsonFormat{
		pinned:      t.Queue != nil || t.Key != "",
		takesQueues: t.Tag == "",
		maxLine:     jsonExpansion*c.Producer.MaxBody(t.Topic, 0) + jsonAllowance,
	})
}

// jsonFormat is the format of JSON Lines. The Writer's tail holds the text of the
// unfinished line until a close finds it whole and seals it, and from then on its body.
type jsonFormat struct {
	pinned      bool // every line goes to the Writer's own queue
	takesQueues bool // otherwise, whether a line may name its queue
	maxLine     int64

	done        int64                 // lines that have ended, blank ones included
	sealed      *producer.Destination // of the body in the tail, if it is one
	endsInBrace bool                  // the tail ends in a brace, and has not been read since
	credit      int64                 // how many bytes may be checked early
	scattered   bool                  // some line went to another queue than the Writer's
	reported    []string              // the ignored fields that have been reported
}

func (j *jsonFormat) write(w *Writer, whole, rest []byte) error {
	j.credit = min(j.credit+creditPerWrite+creditPerByte*int64(len(whole)+len(rest)), 2*producer.MaxPooledBuffer)
	if j.sealed != nil { // only space may follow, up to the newline
		ending, others, ended := bytes.Cut(whole, []byte{'\n'})
		if !ended {
			ending = rest
		}
		if len(jsonl.TrimEnd(ending)) > 0 {
			return j.atLine(jsonl.ErrTrailing)
		}
		if !ended {
			return w.producer.Probe(j.sealed)
		}
		j.sealed.SetReceipt(w.receipt)
		if err := w.drafts.Send(w.tail, j.sealed); err != nil {
			return err
		}
		w.unsynced, j.sealed, whole = true, nil, others
		w.startLine()
		j.done++
	}
	if err := j.send(w, whole); err != nil {
		return err
	}
	return j.extend(w, rest)
}

func (j *jsonFormat) send(w *Writer, text []byte) error {
	if len(text) == 0 {
		return w.producer.Probe(&w.to)
	}
	b, err := j.newBatch(w)
	if err != nil {
		return err
	}
	defer b.release()
	for len(text) > 0 && err == nil {
		end := bytes.IndexByte(text, '\n')
		err = b.add(text[:end])
		text = text[end+1:]
	}
	if failure := b.send(); failure != nil {
		return failure // it concerns an earlier line
	}
	j.reportIgnored(w, b.parser.Ignored[:b.accepted])
	return err
}

// extend adds to the unfinished line, and refuses it if no ending could make it valid.
func (j *jsonFormat) extend(w *Writer, part []byte) error {
	if len(part) == 0 {
		return nil
	}
	if err := j.checkLength(w, part); err != nil {
		return err
	}
	if err := w.tail.WriteAt(part, w.tail.Size()); err != nil {
		return err
	}
	if text := jsonl.TrimEnd(part); len(text) > 0 {
		j.endsInBrace = text[len(text)-1] == '}'
	}
	if w.tail.Size() > min(j.credit, producer.MaxPooledBuffer) {
		return nil
	}
	j.credit -= w.tail.Size()
	return j.parseTail(w, false, false)
}

func (j *jsonFormat) checkLength(w *Writer, more []byte) error {
	if w.tail.Size()+int64(len(more)) <= j.maxLine {
		return nil
	}
	return j.atLine(backend.Errorf(backend.ErrTooLarge, "it is longer than the limit of %d bytes; end each object with a newline, or raise --max-message-size and --segment-size", j.maxLine))
}

// parseTail checks the unfinished line and, if asked, seals it once it is whole. Unless last, the line may go on.
func (j *jsonFormat) parseTail(w *Writer, seal, last bool) error {
	b, err := j.newBatch(w)
	if err != nil {
		return err
	}
	defer b.release()
	text, err := w.tail.Load(b.batch, nil)
	if err != nil {
		return err
	}
	m, queue, waits, err := b.read(text)
	if errors.Is(err, jsonl.ErrBlank) || !last && errors.Is(err, jsonl.ErrCutShort) {
		return nil
	}
	if err != nil {
		return j.atLine(err)
	}
	to, err := b.destination(queue)
	if waits != nil {
		to = *waits
	}
	if j.scattered = j.scattered || to.Queue != w.to.Queue; err != nil || !seal {
		return err
	}
	if err = j.replaceTail(w, m, to); err == nil {
		j.reportIgnored(w, b.parser.Ignored)
	}
	return err
}

func (j *jsonFormat) seal(w *Writer, last bool) (*producer.Destination, error) {
	if j.sealed != nil || w.tail.Size() == 0 || !j.endsInBrace && !last {
		return j.sealed, nil
	}
	j.endsInBrace = false
	err := j.parseTail(w, true, last)
	return j.sealed, err
}

// replaceTail puts a message's body in place of its line's text, and keeps its other fields in j.sealed.
func (j *jsonFormat) replaceTail(w *Writer, m backend.Message, to producer.Destination) error {
	w.producer.SetMetadata(&to, producer.Metadata{Properties: bytes.Clone(m.Properties), Born: m.Born})
	if len(m.Properties) > producer.MaxProperties || int64(len(m.Body)) > to.MaxBody {
		return j.atLine(backend.Errorf(backend.ErrTooLarge, "it is too near the size limit to be a last line with no newline; end it with one"))
	}
	// Recovery looks only in a draft's own queue for whether the lines before it survived.
	if j.scattered {
		if err := w.syncLines(); err != nil {
			return err
		}
	}
	body := w.drafts.New()
	if err := body.WriteAt(m.Body, 0); err != nil {
		body.Free()
		return err
	}
	w.spent, w.tail, j.sealed = append(w.spent, w.tail), body, &to
	return nil
}

// reportIgnored reports each ignored field once for each open.
func (j *jsonFormat) reportIgnored(w *Writer, fields []jsonl.IgnoredField) {
	for _, f := range fields {
		if len(j.reported) < jsonl.MaxIgnored && !slices.Contains(j.reported, f.Name) {
			j.reported = append(j.reported, f.Name)
			w.config.Notice(w.to.Path, fmt.Sprintf("the field %q was ignored, and its line stored without it", f.Name), f.Remedy)
		}
	}
}

// atLine says which line a fault is in.
func (j *jsonFormat) atLine(err error) error { return fmt.Errorf("line %d: %w", j.done+1, err) }

// jsonBatch gathers the lines of one call.
type jsonBatch struct {
	format   *jsonFormat
	w        *Writer
	batch    *producer.Batch
	parser   *jsonl.Parser
	waits    *producer.Destination // where the batch's messages wait, if they are delayed
	queues   int                   // of the topic
	accepted int                   // how many of the parser's ignored fields belong to lines that were taken

	takesUnkeyed bool // the topic is known to take a line without a key
}

func (j *jsonFormat) newBatch(w *Writer) (jsonBatch, error) {
	queues, err := w.producer.QueueCount(w.to.Queue.Topic)
	if err != nil {
		return jsonBatch{}, cmp.Or(w.producer.Probe(&w.to), err) // the probe reports a deleted topic as it does to any writer
	}
	return jsonBatch{format: j, w: w, batch: w.producer.NewBatch(), parser: jsonl.NewParser(w.to.Properties), queues: queues}, nil
}

func (b *jsonBatch) release() {
	b.batch.Release()
	b.parser.Release()
}

// add takes the line that ends with text.
func (b *jsonBatch) add(text []byte) error {
	j, w := b.format, b.w
	err := j.checkLength(w, text)
	if err == nil && w.tail.Size() > 0 {
		text, err = w.tail.Load(b.batch, text)
		w.startLine()
	}
	if err != nil {
		return err
	}
	m, queue, waits, err := b.read(text)
	if err == jsonl.ErrBlank {
		j.done++
		return nil
	}
	if err != nil {
		return j.atLine(err)
	}
	if len(b.batch.Messages) == producer.MaxBatch || !sameQueue(waits, b.waits) {
		if err := b.send(); err != nil {
			return err
		}
	}
	b.waits = waits
	b.batch.Messages, b.batch.Queues = append(b.batch.Messages, m), append(b.batch.Queues, queue)
	b.accepted = len(b.parser.Ignored)
	j.scattered = j.scattered || waits != nil || queue != producer.OwnQueue && queue != w.to.QueueIndex
	j.done++
	return nil
}

// read returns a line's message, and the index of its queue. If it is delayed, it is for the own queue of waits instead.
func (b *jsonBatch) read(text []byte) (m backend.Message, queue int, waits *producer.Destination, err error) {
	line, err := b.parser.Parse(text)
	if err != nil {
		return m, 0, nil, err
	}
	if len(line.FirstKey) == 0 && !b.takesUnkeyed {
		if err := b.w.producer.CheckUnkeyed(&b.w.to); err != nil {
			return m, 0, nil, err
		}
		b.takesUnkeyed = true
	}
	m, queue = line.Message, b.queueOf(&line)
	most := b.w.producer.MaxBody(b.w.to.Queue.Topic, len(m.Properties))
	if line.Delay != nil || b.w.delay != nil {
		if waits, err = b.delay(&line, queue); err != nil {
			return m, 0, nil, err
		}
		m.Properties, queue, most = waits.Properties, producer.OwnQueue, waits.MaxBody
	}
	if int64(len(m.Body)) > most {
		err = backend.Errorf(backend.ErrTooLarge, "its body has %d bytes, past the limit of %d; split it, or raise --max-message-size and --segment-size", len(m.Body), max(most, 0))
	}
	return m, queue, waits, err
}

func (b *jsonBatch) queueOf(line *jsonl.Line) int {
	switch j := b.format; {
	case j.pinned || b.queues <= 1:
	case j.takesQueues && line.Queue >= 0 && line.Queue < b.queues:
		return line.Queue
	case len(line.FirstKey) > 0:
		return producer.QueueOfKey(line.FirstKey, b.queues)
	}
	return producer.OwnQueue
}

// destination returns the Writer's, moved to the queue with an index.
func (b *jsonBatch) destination(queue int) (to producer.Destination, err error) {
	if to = b.w.to; queue != producer.OwnQueue {
		err = b.w.producer.Pin(&to, queue)
	}
	return to, err
}

// delay returns where a line waits, with the properties that it has there.
func (b *jsonBatch) delay(line *jsonl.Line, queue int) (*producer.Destination, error) {
	if line.Delay != nil && b.w.delay != nil {
		return nil, backend.Errorf(backend.ErrInvalid, `it has "deliver_at", and the file's name gives a time too; leave the field out, or write to append`)
	}
	to, err := b.destination(queue)
	if to.Properties = line.Properties; err == nil {
		to, err = b.w.config.Timer.Delay(context.Background(), to, *cmp.Or(line.Delay, b.w.delay))
	}
	return &to, err
}

func sameQueue(a, b *producer.Destination) bool {
	return a == b || a != nil && b != nil && a.Queue == b.Queue && a.Epoch == b.Epoch
}

// send appends the batch, if it has any message.
func (b *jsonBatch) send() error {
	if len(b.batch.Messages) == 0 {
		return nil
	}
	n, err := b.batch.Send(cmp.Or(b.waits, &b.w.to))
	b.w.unsynced = b.w.unsynced || n > 0
	return err
}
