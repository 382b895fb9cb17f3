package inbox

import (
	"cmp"
	"slices"
	"syscall"
)

var errContinues = &NameError{syscall.EPERM, "the start of this file has become a message already, so a write cannot go on from it",
	"send the whole file again; for a program that reopens its files, set the topic's settings/quiet"}

// progress follows a file from its first open to the last close by a writer, in order to tell whether it is whole.
//
// A file that is sized first, or written out of order, has zeros that nobody wrote. They are meant if the writer
// closes the file, as when cp copies a sparse one. They are not if the writer dies. The zero progress is that of a whole file.
type progress struct {
	Changed bool   // so its rest starts at its close
	Closed  bool   // since it last changed
	Closer  uint32 // the process, of those that may write to it, that last closed it
	CutOff  bool   // its writer has died, or been refused, since it last changed

	// Padded means that there may be unwritten bytes, though none before Filled.
	Padded bool
	Filled int64
	// ahead is what has been written beyond Filled, in order. To forget any of it, as a takeover does, only holds more files.
	ahead []span
	// Gaps means that no close can accept the unwritten bytes, as they are not this writer's. They have to be written.
	Gaps bool
	// Mapped means that whole pages have come from a mapping, which does not say how much of them was written.
	Mapped bool
	// Mappable means that it has been opened to read and write. A mapping can
	// outlast the close, or can have failed, and the mount hears of neither.
	Mappable bool
	// Blank means that it was made in that way, and has had only zeros.
	Blank bool

	// Follows means that the writer has opened a published name without truncating it, and may think that its bytes are there.
	Follows bool
	// Seen means that it has read them, so even a write at 0 may be an edit.
	Seen bool
	// Sized means that it has set the size that they have, which changes nothing unless it goes on to write.
	Sized bool
	// LastSize is that of an earlier file of the same name, which the writer may think is still there.
	LastSize int64
}

// A span is the bytes from one offset up to another.
type span struct{ from, to int64 }

// maxAhead bounds the work of one write.
const maxAhead = 4096

// cutOffProgress is that of an unfinished file of which nothing else is known.
var cutOffProgress = progress{CutOff: true, Padded: true}

// checkWrite refuses a write that would put zeros where its writer expects the bytes of a published file.
func (p *progress) checkWrite(off, size int64) error {
	if p.Follows && off > size || p.LastSize > 0 && off == p.LastSize && (size == 0 || p.Padded && p.Filled == 0) {
		return errContinues
	}
	return nil
}

// begin comes before each change.
func (p *progress) begin() {
	if p.CutOff && (p.Mapped || !p.Padded) {
		p.doubtAll()
	}
	p.Gaps = p.Gaps || p.CutOff
	p.Changed, p.Closed, p.CutOff, p.Sized = true, false, false, false
}

// doubtAll takes every byte for unwritten.
func (p *progress) doubtAll() { p.Padded, p.Filled, p.ahead = true, 0, nil }

// refused notes that a change has failed. If others came before it, there is no telling what the file lacks.
func (p *progress) refused() {
	if p.Changed {
		p.CutOff = true
		p.doubtAll()
	}
}

// fill notes that some bytes of a padded file have been written.
func (p *progress) fill(s span) {
	first, _ := slices.BinarySearchFunc(p.ahead, s.from, func(a span, from int64) int { return cmp.Compare(a.to, from) })
	last := first
	for ; last < len(p.ahead) && p.ahead[last].from <= s.to; last++ {
		s = span{min(s.from, p.ahead[last].from), max(s.to, p.ahead[last].to)}
	}
	switch {
	case s.from <= p.Filled:
		p.Filled, p.ahead = max(p.Filled, s.to), p.ahead[last:]
	case last > first || len(p.ahead) < maxAhead:
		p.ahead = slices.Replace(p.ahead, first, last, s)
	}
}

// wrote notes a write to a file that had that size.
func (p *progress) wrote(data []byte, off, size int64) {
	end := off + int64(len(data))
	if off > size {
		p.pad(size)
	}
	if p.Padded {
		p.fill(span{off, end})
	}
	p.Padded = p.Padded && p.Filled < max(size, end)
	p.Gaps = p.Gaps && p.Padded
	p.Follows = p.Follows && (p.Seen || p.Gaps)
	p.Blank = p.Blank && !slices.ContainsFunc(data, func(b byte) bool { return b != 0 })
}

// truncated notes a new size of a file that had that size.
func (p *progress) truncated(to, size int64) {
	switch {
	case to == 0:
		*p = progress{Changed: true, Mappable: p.Mappable, Blank: p.Blank}
	case to > size:
		p.pad(size)
		p.Gaps = p.Gaps || p.Follows && size == 0 // on a disk, the published bytes would be there
	case to <= p.Filled:
		p.Padded, p.Gaps = false, false
	default:
		p.ahead = slices.DeleteFunc(p.ahead, func(s span) bool { return s.from >= to })
		if last := len(p.ahead) - 1; last >= 0 {
			p.ahead[last].to = min(p.ahead[last].to, to)
		}
	}
}

func (p *progress) pad(size int64) {
	if !p.Padded {
		p.Padded, p.Filled, p.ahead = true, size, nil
	}
}

// atRisk reports whether the death of its writer could leave a file with zeros that nobody wrote.
func (p *progress) atRisk() bool { return p.Padded || p.Mapped }

// unfinished reports whether a file must not be published as it stands, be that at its last close or after a crash.
func (p *progress) unfinished(open bool) bool {
	return p.CutOff || p.Gaps || p.Padded && (!p.Closed || p.Blank || p.Mappable && open) || p.Mapped && open && !p.Closed
}

// end is for the last close by a writer. It reports whether the file is unfinished.
func (p *progress) end() (unfinished bool) {
	switch unfinished = p.unfinished(false); {
	case !unfinished:
		*p = progress{}
	case p.Mapped:
		*p = cutOffProgress
	default:
		*p = progress{CutOff: true, Padded: p.Padded, Filled: p.Filled, ahead: p.ahead}
	}
	return unfinished
}
