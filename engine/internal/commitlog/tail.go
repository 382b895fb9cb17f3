package commitlog

import (
	"errors"

	"mqfs/layout"
)

// Data calls visit, in order, with all in a stretch of the log that is not zeros.
func (l *Log) Data(from, to layout.LogOffset, visit func(b []byte, at layout.LogOffset) error) error {
	for _, base := range l.Segments() {
		if base < l.Base(from) || base >= to {
			continue
		}
		run, _ := l.run(base)
		err := run.Data(int64(max(base, from)), func(b []byte, at int64) error {
			if at >= int64(to) {
				return errFound
			}
			return visit(b[:min(int64(len(b)), int64(to)-at)], layout.LogOffset(at))
		})
		if err != nil && !errors.Is(err, errFound) {
			return err
		}
	}
	return nil
}

// Cut ends the log at an offset. Bytes left after it could come back to life behind later records,
// so it clears them, unless Data has just shown that there are none.
func (l *Log) Cut(end layout.LogOffset, blank bool) error {
	for _, base := range l.Segments() {
		if base > end {
			if err := l.Remove(base); err != nil {
				return err
			}
		}
	}
	if err := l.Create(end); err != nil || blank {
		return err
	}
	run, _ := l.run(end)
	return run.Zero(int64(end))
}

// Rewrite writes a range again as it reads now. After a failed sync the kernel
// takes its pages for clean, and only this makes the next sync cover them.
// The range lies in one segment.
func (l *Log) Rewrite(from, to layout.LogOffset) error {
	if err := l.Create(from); err != nil {
		return err
	}
	buf := make([]byte, min(to-from, 1<<20))
	for at := from; at < to; at += layout.LogOffset(len(buf)) {
		buf = buf[:min(layout.LogOffset(len(buf)), to-at)]
		if err := l.ReadAt(buf, at); err != nil {
			return err
		}
		if err := l.Write(buf, at); err != nil {
			return err
		}
	}
	return nil
}
