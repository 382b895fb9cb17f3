package inbox

import (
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
	Changed bool // so its rest starts at its close
	Closed  bool // since it last changed
	Closer  uint32
	CutOff  bool // its writer has died, or been refused, since it last changed

	// Padded means that there may be unwritten bytes, though none before Filled.
	Padded bool
	Filled int64
	// Mapped means that whole pages have come from a mapping, which does not say how much of them was written.
	Mapped bool
	// Mappable means that it has been opened to read and write. A mapping can
	// outlast the close, or can have failed, and the mount hears of neither.
	Mappable bool
	// Blank means that it was made in that way, and has had only zeros.
	Blank bool

	// Follows means that the writer has opened a published name without truncating it, and may think that its bytes are there.
	Follows bool
	// LastSize is that of an earlier file of the same name, which the writer may think is still there.
	LastSize int64
}

// cutOffProgress is that of a file that was found unfinished at its last close.
var cutOffProgress = progress{CutOff: true, Padded: true}

// checkWrite refuses a write that would put zeros where its writer expects the bytes of a published file.
func (p *progress) checkWrite(off, size int64) error {
	if p.Follows && off > size || p.LastSize > 0 && off == p.LastSize && (size == 0 || p.Padded && p.Filled == 0) {
		return errContinues
	}
	return nil
}

// checkTruncate is checkWrite for a new size.
func (p *progress) checkTruncate(to, size int64) error {
	if p.Follows && size == 0 && to > 0 {
		return errContinues
	}
	return nil
}

// wrote notes a write to a file that had that size.
func (p *progress) wrote(data []byte, off, size int64) {
	end := off + int64(len(data))
	if off > size {
		p.pad(size)
	}
	if off <= p.Filled {
		p.Filled = max(p.Filled, end)
	}
	p.Padded = p.Padded && p.Filled < max(size, end)
	p.Blank = p.Blank && !slices.ContainsFunc(data, func(b byte) bool { return b != 0 })
}

// truncated notes a new size of a file that had that size.
func (p *progress) truncated(to, size int64) {
	switch {
	case to == 0:
		*p = progress{Changed: true, Mappable: p.Mappable, Blank: p.Blank}
	case to > size:
		p.pad(size)
	case to <= p.Filled:
		p.Padded = false
	}
}

func (p *progress) pad(size int64) {
	if !p.Padded {
		p.Padded, p.Filled = true, size
	}
}

// atRisk reports whether the death of its writer could leave a file with zeros that nobody wrote.
func (p *progress) atRisk() bool { return p.Padded || p.Mapped }

// unfinished reports whether a file must not be published as it stands, be that at its last close or after a crash.
func (p *progress) unfinished(open bool) bool {
	return p.CutOff || p.Padded && (!p.Closed || p.Blank || p.Mappable && open) || p.Mapped && open && !p.Closed
}

// end is for the last close by a writer. It reports whether the file is unfinished.
func (p *progress) end() (unfinished bool) {
	if unfinished = p.unfinished(false); unfinished {
		*p = cutOffProgress
	} else {
		*p = progress{}
	}
	return unfinished
}
