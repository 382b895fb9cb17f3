package lines

import (
	"bytes"
	"runtime"
	"sync"
	"sync/atomic"

	"mqfs/fusefs/internal/jsonl"
	"mqfs/fusefs/internal/producer"
	"mqfs/layout"
)

// minLookahead is the shortest text that is worth waking another core for.
const minLookahead = 128 << 10

var (
	// lookingAhead allows one at a time. That bounds the memory, and more writers have use for the cores themselves.
	lookingAhead atomic.Bool
	lookaheads   = sync.Pool{New: func() any { return new(lookahead) }}
)

// A lookahead parses the second half of a long write of JSON Lines on another core. It is only an optimisation:
// it stops at the first line that gives anything but a plain message, and the writer parses the rest itself.
type lookahead struct {
	size    int // of that half
	parser  *jsonl.Parser
	parsing sync.WaitGroup
	lines   []jsonl.Line
	taken   int
}

// startLookahead takes whole lines. It may return nil, whose methods do nothing.
func startLookahead(text []byte, path layout.Properties) *lookahead {
	if len(text) < minLookahead || runtime.NumCPU() == 1 || lookingAhead.Swap(true) {
		return nil
	}
	_, half, _ := bytes.Cut(text[len(text)/2:], []byte{'\n'})
	a := lookaheads.Get().(*lookahead)
	a.size, a.parser, a.taken = len(half), jsonl.NewParser(path), 0
	a.parsing.Go(func() {
		lines := a.lines[:0]
		for text := range bytes.Lines(half) {
			line, err := a.parser.Parse(text[:len(text)-1])
			if err != nil || len(a.parser.Ignored) > 0 || len(lines) == producer.MaxBatch {
				break
			}
			lines = append(lines, line)
		}
		a.lines = lines
	})
	return a
}

// take is called for each line in turn, with the length of the text from there on. It returns the line if it has been parsed.
func (a *lookahead) take(rest int) *jsonl.Line {
	if a == nil || rest > a.size {
		return nil
	}
	if a.parsing.Wait(); a.taken == len(a.lines) {
		return nil
	}
	a.taken++
	return &a.lines[a.taken-1]
}

// release ends the life of the lines.
func (a *lookahead) release() {
	if a != nil {
		a.parsing.Wait()
		a.parser.Release()
		clear(a.lines) // the bodies are only borrowed
		a.parser = nil
		lookaheads.Put(a)
		lookingAhead.Store(false)
	}
}
