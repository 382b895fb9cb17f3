package layout_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"mqfs/layout"
)

func TestHashes(t *testing.T) {
	for text, want := range map[string]int64{
		"": 0, "Aa": 2112, "BB": 2112, "hello": 99162322, "polygenelubricants": -1 << 31,
		"中文": 0x4E2D*31 + 0x6587, "😀": 0xD83D*31 + 0xDE00, "\xff": 0xFFFD,
	} {
		if got := layout.TagCode([]byte(text)); got != want {
			t.Errorf("%q hashes to %d, want %d", text, got, want)
		}
	}
	if got := layout.KeyHash([]byte("oddities"), []byte("min0-DTKDSGF")); got != 0 {
		t.Errorf("the hash with no absolute value gives %d", got)
	}
}

func TestNames(t *testing.T) {
	for name, want := range map[string]error{
		"%RETRY%a_b-c|9": nil, strings.Repeat("x", 127): nil, strings.Repeat("x", 128): layout.ErrNameTooLong,
		"": layout.ErrName, "a.b": layout.ErrName, "a b": layout.ErrName, "a/b": layout.ErrName, "订单": layout.ErrName, "\xff": layout.ErrName,
	} {
		if err := layout.CheckTopic(name); !errors.Is(err, want) {
			t.Errorf("topic %q gives %v, want %v", name, err, want)
		}
	}
	if layout.CheckGroup(strings.Repeat("x", 255)) != nil || layout.CheckGroup(strings.Repeat("x", 256)) == nil {
		t.Error("the limit of a group's name is not 255")
	}
}

func TestMalformedNamesAndIDs(t *testing.T) {
	for _, text := range []string{
		"", "0", "+0000000000000000001", "99999999999999999999", "0000000000000000000x", "20261301000000000",
		"7F00000100012A9F0000000000000000", "7F00000100002A9F8000000000000000",
	} {
		_, file := layout.ParseFileName(text)
		_, index := layout.ParseIndexFileName(text)
		if _, id := layout.ParseID(text); file || index || id {
			t.Errorf("%q passes as a file: %v, an index file: %v, an id: %v", text, file, index, id)
		}
	}
}

func TestEscapes(t *testing.T) {
	for _, c := range []struct{ in, key, text string }{
		{"a b", "a%20b", "a b"},
		{"\x01\x02\xff", "%01%02%FF", "%01%02%FF"},
		{"50%/订单\uFFFD", "50%/订单\uFFFD", "50%/订单\uFFFD"},
	} {
		key, text := layout.AppendEscapedKey(nil, []byte(c.in)), layout.AppendEscapedText(nil, []byte(c.in))
		if string(key) != c.key || string(text) != c.text {
			t.Errorf("%q gives the key %q and the text %q", c.in, key, text)
		}
	}
}

func TestPropertiesReadAsRocketMQDoes(t *testing.T) {
	p := layout.Properties("TAGS\x01old\x02\x02bare\x02\x01v\x02e\x01\x02KEYS\x01 a  b a\x02UNIQ_KEY\x01u\x02TAGS\x01x\x01y")
	if got := fmt.Sprintf("%q %q", p.Tag(), slices.Collect(p.IndexKeys())); got != `"x\x01y" ["u" "a" "b" "a"]` {
		t.Error(got)
	}
	if p.Get("bare") != nil || p.Get("") != nil || p.Get("e") != nil {
		t.Error("a pair with an empty part is kept")
	}
}
