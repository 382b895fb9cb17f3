package producer

import (
	"mqfs/backend"
	"mqfs/fusefs/internal/unique"
)

// check returns nil if all the messages are to be stored.
func (p *Producer) check(to *Destination, msgs []backend.Message) (*unique.Check, error) {
	if p.Unique == nil {
		return nil, nil
	}
	return p.Unique.Check(p.ctx, to.Queue.Topic, msgs)
}

// without returns what is left of a batch's messages, or of their queues, once the duplicates are taken out.
func without[T any](all []T, duplicates []int) []T {
	if len(all) == 0 || len(duplicates) == 0 {
		return all
	}
	left, from := make([]T, 0, len(all)-len(duplicates)), 0
	for _, i := range duplicates {
		left, from = append(left, all[from:i]...), i+1
	}
	return append(left, all[from:]...)
}

// withDuplicates returns how much of a batch has been dealt with, once so many of the other messages are stored.
func withDuplicates(stored int, duplicates []int) (done int) {
	done = stored
	for _, i := range duplicates {
		if i <= done {
			done++
		}
	}
	return done
}
