package lines

import (
	"bytes"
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
	ahead := startLookahead(text, w.to.Properties)
	defer ahead.release()
	for len(text) > 0 && err == nil {
		end := bytes.IndexByte(text, '\n')
		err = b.add(text[:end], ahead.take(len(text)))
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
	m, queue, waits, err := b.read(text, nil)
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
