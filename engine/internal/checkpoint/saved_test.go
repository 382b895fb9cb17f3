package checkpoint

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"testing"
)

// The checksum is put right, so that the fuzzer reaches what lies behind it.
func FuzzSaved(f *testing.F) {
	seed := (&Saved{queues: []savedQueue{{Epoch: 1, ID: 2}}, sizes: []savedSizes{{epoch: 1, id: 2}}}).encode()
	f.Add(seed[:len(seed)-crc32.Size])
	f.Fuzz(func(t *testing.T, b []byte) {
		b = binary.BigEndian.AppendUint32(bytes.Clone(b), crc32.ChecksumIEEE(b))
		if s := decode(b); s != nil && len(s.encode()) != len(b)-(int(rowsIn(b))-len(s.sizes)-len(s.queues))*queueRowSize {
			t.Fatalf("%d bytes decode to a checkpoint of %d", len(b), len(s.encode()))
		}
	})
}

// rowsIn counts the rows of a sound file, those of another version included.
func rowsIn(b []byte) uint32 { return binary.BigEndian.Uint32(b[len(magic)+binary.Size(header{})-4:]) }
