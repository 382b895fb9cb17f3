package monitor

import (
	"fmt"

	"mqfs/internal/escape"
)

// screenLines is how many lines a terminal of 24 shows above its prompt.
const screenLines = 23

// workerLabel has a single space after it, so that scripts can cut the line there.
const workerLabel = "worker"

// A report is lines of a label and its value, which fit on one screen.
type report []section

type line struct{ label, value string }

func (l line) appendTo(text []byte) []byte {
	format := "%-10s"
	if l.label == workerLabel {
		format = "%s "
	}
	return append(escape.Append(fmt.Appendf(text, format, l.label+":"), []byte(l.value)), '\n')
}

// A section is one line, or a list that is cut if the screen is too short.
type section struct {
	lines []line
	// A list that is cut has a line with this label, which says where the rest can be found.
	label, rest string
	keepLast    bool // the cut is made in the middle, not at the end
}

func (r *report) add(label, value string) { *r = append(*r, section{lines: []line{{label, value}}}) }

func (r *report) addList(s section) { *r = append(*r, s) }

// shares deals the screen's lines out to the sections in turn.
func (r report) shares() []int {
	shares := make([]int, len(r))
	for left, dealt := screenLines, true; dealt; {
		dealt = false
		for i, s := range r {
			if left > 0 && shares[i] < len(s.lines) {
				shares[i]++
				left, dealt = left-1, true
			}
		}
	}
	return shares
}

func (r report) text() (text []byte) {
	add := func(lines ...line) {
		for _, l := range lines {
			text = l.appendTo(text)
		}
	}
	for i, share := range r.shares() {
		s := r[i]
		if share == len(s.lines) {
			add(s.lines...)
			continue
		}
		if share == 1 && s.keepLast {
			newest := s.lines[len(s.lines)-1]
			add(line{newest.label, fmt.Sprintf("%s (and %d more; see %s)", newest.value, len(s.lines)-1, s.rest)})
			continue
		}
		shown, last := max(share-1, 0), 0
		if s.keepLast {
			last = (shown + 1) / 2
		}
		add(s.lines[:shown-last]...)
		add(line{s.label, fmt.Sprintf("and %d more; see %s", len(s.lines)-shown, s.rest)})
		add(s.lines[len(s.lines)-last:]...)
	}
	return text
}
