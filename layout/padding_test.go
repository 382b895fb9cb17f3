package layout

import (
	"slices"
	"testing"
)

func TestHollowPaddingIsASoundRecord(t *testing.T) {
	for _, body := range []int{0, 1, 15, 16, 255, 4096, 70_001, 4<<20 + 111} {
		head, tail := HollowPadding(1<<40, 1234, MinPadding+body)
		r, err := ParseRecord(slices.Concat(head, make([]byte, body), tail))
		if err == nil {
			err = r.Verify()
		}
		if err != nil {
			t.Fatalf("with a body of %d bytes: %v", body, err)
		}
		if be.Uint32(head[atBodyCRC:]) != checksum(r.StoredBody()) {
			t.Errorf("a broker would refuse the checksum of a body of %d bytes", body)
		}
		if !r.Placeholder() || r.SysFlag().Queued() || r.LogOffset() != 1<<40 || r.Stored() != 1234 || string(r.Topic()) != PaddingTopic {
			t.Errorf("with a body of %d bytes the header is %+v", body, r.Header())
		}
	}
}
