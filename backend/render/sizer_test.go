package render

import (
	"bytes"
	"encoding/base64"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"mqfs/internal/escape"
	"mqfs/layout"
)

// Each byte is tried in each place of a vector, and of the overlap at the end.
func TestEscapesMatchTheEncoders(t *testing.T) {
	for _, size := range []int{1, 15, 16, 17, 31, 32, 33, 63, 64, 70} {
		for at := range size {
			for c := range 256 {
				text := bytes.Repeat([]byte("a"), size)
				text[at] = byte(c)
				want := Sizes{int64(len(JSONString(nil, text)) - 2), int64(len(escape.Append(nil, text)))}
				if got := textSizes(text); got != want {
					t.Fatalf("%q has the sizes %v, want %v", text, got, want)
				}
			}
		}
	}
}

// Four bytes from around each limit of UTF-8 are tried across the middle and the end of a vector.
func TestInvalidBytesMatchTheDecoder(t *testing.T) {
	limits := []byte("a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xee\xef\xf0\xf1\xf4\xf5\xff")
	n := len(limits)
	for i := range n * n * n * n {
		text := bytes.Repeat([]byte("a"), 32+i%37)
		for _, at := range []int{12 + i%5, 25 + i%7} {
			copy(text[at:], []byte{limits[i%n], limits[i/n%n], limits[i/n/n%n], limits[i/n/n/n]})
		}
		if got, want := findEscapes(text), findEscapesByTable(text); got != want {
			t.Fatalf("%q has %+v, want %+v", text, got, want)
		}
	}
}

func TestDigits(t *testing.T) {
	numbers := []int64{math.MinInt64, math.MaxInt64}
	for n := int64(1); n < 1e18; n *= 10 {
		numbers = append(numbers, n-1, n, -n, 1-n, 10*n)
	}
	for _, n := range numbers {
		if got, want := digits(n), len(strconv.FormatInt(n, 10)); got != want {
			t.Errorf("%d has %d digits, want %d", n, got, want)
		}
	}
}

func TestSizesMatchTheText(t *testing.T) {
	pieces := []string{"a", "plain text ", " ", `"`, `\`, "\n", "\r", "\t", "\x00", "\x01", "\x02", "\x7f", "é", "茶", "\u2028", "\ufffd", "<", "\xff", "\xe8\x8c"}
	text := rapid.Custom(func(t *rapid.T) string {
		some := pieces[:rapid.IntRange(1, len(pieces)).Draw(t, "kinds")]
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(some), 0, 40).Draw(t, "pieces"), "")
	})
	name := rapid.OneOf(rapid.SampledFrom([]string{layout.PropKeys, layout.PropTags, layout.PropUniqueKey, layout.PropChecksum}), text)
	host := rapid.SampledFrom([]netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("[2001:db8::1]:10911")})
	millis := rapid.OneOf(rapid.Int64(), rapid.Just[int64](1798192800123))
	var sizer Sizer
	rapid.Check(t, func(t *rapid.T) {
		h := layout.Header{
			QueueID: rapid.Int32().Draw(t, "queue"), ReconsumeTimes: rapid.Int32().Draw(t, "reconsumes"),
			QueueOffset: layout.QueueOffset(rapid.Int64Min(0).Draw(t, "offset")), LogOffset: layout.LogOffset(rapid.Int64Min(0).Draw(t, "at")),
			Born: millis.Draw(t, "born"), Stored: millis.Draw(t, "stored"), BornHost: host.Draw(t, "from"), StoreHost: host.Draw(t, "to"),
		}
		var p layout.Properties
		for range rapid.IntRange(0, 5).Draw(t, "properties") {
			p = p.With(name.Draw(t, "name"), text.Draw(t, "value"))
		}
		body, code := []byte(text.Draw(t, "body")), rapid.Int64().Draw(t, "code")
		r, err := layout.ParseRecord(layout.AppendRecord(nil, h, rapid.SampledFrom([]string{"t", "a|b", `"é`}).Draw(t, "topic"), p, body))
		if err != nil {
			t.Fatal(err)
		}
		inJSON := JSONBinary + base64.StdEncoding.EncodeToString(body)
		if quoted := JSONString(nil, body); utf8.Valid(body) {
			inJSON = JSONText + string(quoted[1:len(quoted)-1])
		}
		object := string(JSONFields(nil, r, int(r.Size()))) + inJSON + JSONEnd
		row := string(escape.Append(QueueCells(nil, r, r.QueueOffset(), r.Size(), code), body)) + "\n"
		want := Sizes{int64(len(object)), int64(len(row))}
		if got := sizer.Record(r, code); got != want {
			t.Fatalf("the sizes are %v, want %v, of\n%s%s", got, want, object, row)
		}
	})
}

func BenchmarkMessage(b *testing.B) {
	for name, piece := range map[string]string{"ascii": "0123456789", "json": `"key":"v",`, "utf8": "茶茶茶a", "binary": "\xff\x00\xc3\x28abc\x80\x90d"} {
		b.Run(name, func(b *testing.B) {
			var sizer Sizer
			for body := []byte(strings.Repeat(piece, 10)); b.Loop(); {
				sizer.Message(body, 123456, 123456789, 220)
			}
		})
	}
}
