package layout

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
)

// A power cut can leave zeros in place of any stretch of a record.
func TestEveryTearIsCaught(t *testing.T) {
	for _, props := range []Properties{nil, Properties(nil).With(PropKeys, "order-42"), Properties(nil).With("CLUSTER", "c").With(PropTags, "paid")} {
		var template Template
		template.Reset(Header{BornHost: netip.AddrPortFrom(netip.IPv4Unspecified(), SealedPort), Stored: 1}, "orders", props)
		whole := template.Append(nil, []byte("two teas"), 7, 4096)
		for from := range whole {
			for to := from + 1; to <= len(whole); to++ {
				torn := slices.Clone(whole)
				clear(torn[from:to])
				if r, err := ParseRecord(torn); err == nil && r.Verify() == nil && !bytes.Equal(torn, whole) {
					t.Fatalf("zeros from %d to %d pass, with properties %q", from, to, props)
				}
			}
		}
	}
}
