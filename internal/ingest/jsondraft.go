package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"mqfs/engine"
	"mqfs/layout"
)

// A JSON line that is saved at a close is saved as its body, with a destination of its own.
// It may bring two things that other drafts lack: a time of birth and a UNIQ_KEY.

// bornName leads the destination's properties with the time of birth, so that it is saved with them.
// It never reaches a record, and no line can spell it, as it is not UTF-8.
const bornName = "\xffborn"

func withBorn(born int64, properties layout.Properties) layout.Properties {
	return append(layout.Properties(nil).With(bornName, strconv.FormatInt(born, 10)), properties...)
}

// cutBorn is the inverse of withBorn, and leaves other properties as they are.
func cutBorn(properties layout.Properties) (born int64, rest layout.Properties) {
	if !bytes.HasPrefix(properties, []byte(bornName)) {
		return 0, properties
	}
	value := properties.Get(bornName)
	born, _ = strconv.ParseInt(string(value), 10, 64) // withBorn wrote it
	return born, properties[len(bornName)+len(value)+2:]
}

// isShadowed reports whether a draft that has a UNIQ_KEY of its own has been published.
// That key hides the draft's id from the Index, and other messages may have it too, so the queue is read.
func (s *Service) isShadowed(d *draft, to *destination) (bool, error) {
	if d.id == "" || to.properties.Get(layout.PropUniqueKey) == nil {
		return false, nil
	}
	info, err := s.locate(to)
	if err != nil {
		return false, err
	}
	mark := layout.Properties(nil).With(layout.PropUniqueKey, d.id)
	var read engine.Batch
	for span := (engine.Span{Queue: to.queue, Epoch: to.epoch, From: max(d.from, info.First), To: info.Next}); span.From < span.To; {
		next, err := s.backend.Read(s.ctx, span, &read)
		if damage, ok := errors.AsType[*engine.CorruptionError](err); ok {
			span.From = max(span.From, damage.Message) + 1
			continue
		}
		if err != nil { // not wrapped, or deleted messages would pass for a deleted topic
			return false, fmt.Errorf("looking for its message: %v", err)
		}
		for _, item := range read.Items {
			if bytes.HasPrefix(item.Properties(), mark) {
				return true, nil
			}
		}
		if next == span.From {
			break
		}
		span.From = next
	}
	return false, nil
}
