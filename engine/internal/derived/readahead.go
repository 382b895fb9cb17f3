package derived

import (
	"iter"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/layout"
)

// chunk is some consecutive records of the log.
type chunk struct {
	backend.Batch
	next layout.LogOffset // where the log goes on
	last bool             // the scan has reached its limit, or err
	err  error
}

// readAhead yields the records up to a limit or a fault. Another goroutine reads and verifies the next ones meanwhile.
func readAhead(scanner *commitlog.Scanner, limit layout.LogOffset) iter.Seq[*chunk] {
	const chunks = 4
	return func(yield func(*chunk) bool) {
		empty, filled := make(chan *chunk, chunks), make(chan *chunk, chunks)
		for range chunks {
			empty <- new(chunk)
		}
		go func() {
			defer close(filled)
			for c := range empty {
				c.fill(scanner, limit)
				if filled <- c; c.last {
					return
				}
			}
		}()
		for c := range filled {
			if !yield(c) {
				break
			}
			empty <- c
		}
		for close(empty); <-filled != nil; { // until the goroutine has ended
		}
	}
}

func (c *chunk) fill(scanner *commitlog.Scanner, limit layout.LogOffset) {
	for c.Reset(); !c.last && !c.Full(0); c.next = scanner.At {
		r, ok, err := scanner.Next(limit)
		if c.last, c.err = !ok, err; ok {
			c.Add(r)
		}
	}
}
