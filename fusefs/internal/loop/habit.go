package loop

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	quickTime   = 100 * time.Microsecond
	habitLength = 16
)

// A habit predicts which requests will be quick: those of a kind that has been so habitLength times in a row.
// It starts anew with each other caller, so several callers are always served side by side.
type habit struct {
	caller uint32
	quick  [64]uint8 // by opcode
}

func (h *habit) expectsQuick(request *fuse.InHeader) bool {
	if request.Pid != 0 && request.Pid != h.caller { // a RELEASE has no caller
		*h = habit{caller: request.Pid}
	}
	return int(request.Opcode) < len(h.quick) && h.quick[request.Opcode] == habitLength
}

func (h *habit) served(request *fuse.InHeader, took time.Duration) {
	switch op := request.Opcode; {
	case int(op) >= len(h.quick):
	case took > quickTime:
		h.quick[op] = 0
	case h.quick[op] < habitLength:
		h.quick[op]++
	}
}
