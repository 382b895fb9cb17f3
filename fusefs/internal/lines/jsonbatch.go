package lines

import (
	"cmp"
	"context"

	"mqfs/backend"
	"mqfs/fusefs/internal/jsonl"
	"mqfs/fusefs/internal/producer"
)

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

// add takes the line that ends with text. parsed is what that says, or nil if it is not known yet.
func (b *jsonBatch) add(text []byte, parsed *jsonl.Line) error {
	j, w := b.format, b.w
	err := j.checkLength(w, text)
	if err == nil && w.tail.Size() > 0 {
		text, err = w.tail.Load(b.batch, text)
		w.startLine()
	}
	if err != nil {
		return err
	}
	m, queue, waits, err := b.read(text, parsed)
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
func (b *jsonBatch) read(text []byte, parsed *jsonl.Line) (m backend.Message, queue int, waits *producer.Destination, err error) {
	var line jsonl.Line
	if parsed != nil {
		line = *parsed
	} else if line, err = b.parser.Parse(text); err != nil {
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
