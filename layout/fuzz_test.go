package layout_test

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"

	"mqfs/layout"
)

func FuzzRecord(f *testing.F) {
	f.Add(sealed(header, keyed, "body"))
	f.Add(sealed(layout.Header{V2: true, BornHost: host6, StoreHost: host6}, pair("CLUSTER"), ""))
	f.Fuzz(func(t *testing.T, b []byte) {
		r, err := layout.ParseRecord(b)
		if err != nil {
			return
		}
		_ = r.Verify() // must not panic, whatever it finds
		again := must(layout.ParseRecord(layout.AppendRecord(nil, r.Header(), string(r.Topic()), r.Properties(), r.StoredBody())))
		if again.Header() != r.Header() || again.Size() != r.Size() || !bytes.Equal(again.StoredBody(), r.StoredBody()) {
			t.Fatalf("%x encodes again as %x", r.Bytes(), again.Bytes())
		}
	})
}

func FuzzBody(f *testing.F) {
	f.Add(uint8(0), []byte("x\x9cK\x04\x00\x00b\x00b"))
	f.Add(uint8(1), []byte("\x04\"M\x18`@\x82\x01\x00\x00\x80a\x00\x00\x00\x00"))
	f.Add(uint8(2), []byte("(\xb5/\xfd \x01\t\x00\x00a"))
	f.Fuzz(func(t *testing.T, codec uint8, stored []byte) {
		h := layout.Header{SysFlag: layout.FlagCompressed | layout.SysFlag(codec)<<8}
		got, err := must(layout.ParseRecord(sealed(h, nil, string(stored)))).AppendBody([]byte("kept"))
		if !bytes.HasPrefix(got, []byte("kept")) || err != nil && len(got) != len("kept") {
			t.Fatalf("%d bytes and %v", len(got), err)
		}
	})
}

func FuzzProperties(f *testing.F) {
	f.Add([]byte(keyed), []byte("a \x01\xff"))
	f.Fuzz(func(t *testing.T, stored, text []byte) {
		var clean layout.Properties
		for name, value := range layout.Properties(stored).All() {
			clean = clean.Append(name, value)
		}
		if !bytes.Equal(clean.Tag(), layout.Properties(stored).Tag()) {
			t.Fatalf("%q is read as %q", stored, clean)
		}
		key := layout.AppendEscapedKey(nil, text)
		if !utf8.Valid(key) || bytes.ContainsAny(key, " \x01\x02") {
			t.Fatalf("%q is escaped as %q", text, key)
		}
	})
}

func FuzzFixedLayouts(f *testing.F) {
	f.Add([]byte(strings.Repeat("0123456789", 4)))
	f.Fuzz(func(t *testing.T, b []byte) {
		checkpoint := layout.ParseCheckpoint(b)
		b = append(bytes.Clone(b), make([]byte, layout.IndexHeaderSize)...)
		for name, got := range map[string][]byte{
			"checkpoint":   checkpoint.Append(nil)[:24],
			"queue entry":  layout.ParseEntry(b).Append(nil),
			"index entry":  layout.ParseIndexEntry(b).Append(nil),
			"index header": layout.ParseIndexHeader(b).Append(nil)[:36], // a count below 1 is corrected
		} {
			if !bytes.HasPrefix(b, got) {
				t.Errorf("the %s %x encodes again as %x", name, b, got)
			}
		}
	})
}

func FuzzNames(f *testing.F) {
	f.Add("7f00000100002a9f0000000000000010")
	f.Add(layout.ID{Host: host6, Offset: 9}.String())
	f.Add("00000000001073741824")
	f.Add("20260102030405006")
	f.Fuzz(func(t *testing.T, text string) {
		if id, ok := layout.ParseID(text); ok && id.String() != strings.ToUpper(text) {
			t.Errorf("the id %s prints as %s", text, id)
		}
		if n, ok := layout.ParseFileName(text); ok && layout.FileName(n) != text {
			t.Errorf("the file %s is read as %d", text, n)
		}
		if made, ok := layout.ParseIndexFileName(text); ok && layout.IndexFileName(made) != text {
			t.Errorf("the index file %s is read as %v", text, made)
		}
	})
}
