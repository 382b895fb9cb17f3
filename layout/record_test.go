package layout_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"mqfs/layout"
)

var (
	host4  = netip.MustParseAddrPort("192.0.2.1:10911")
	host6  = netip.MustParseAddrPort("[2001:db8::1]:10911")
	header = layout.Header{QueueID: 3, Flag: 7, Born: 1700000000000, BornHost: host4, Stored: 1700000000001, StoreHost: host4}
	keyed  = layout.Properties(nil).With(layout.PropKeys, "a b").With(layout.PropTags, "paid")
)

func sound(b []byte) bool {
	r, err := layout.ParseRecord(b)
	return err == nil && r.Verify() == nil
}

func sealed(h layout.Header, props layout.Properties, body string) []byte {
	var template layout.Template
	template.Reset(h, "orders", props)
	return template.Append(nil, []byte(body), 5, 4096)
}

func pair(name string) layout.Properties { return layout.Properties(nil).With(name, "x") }

func TestEveryFlippedBitIsCaught(t *testing.T) {
	wide := header
	wide.V2, wide.BornHost, wide.StoreHost = true, host6, host6
	cases := []layout.Properties{nil, keyed}
	for _, name := range []string{"CLUSTER", layout.PropRetryTopic, layout.PropRealTopic, layout.PropOriginID} {
		// A broker's names, and those that one flipped bit turns into them.
		cases = append(cases, pair(name), append(pair(name), keyed...), pair("B"+name), pair(name+"A"))
		for i := range name {
			cases = append(cases, pair(name[:i]+string(name[i]^0x20)+name[i+1:]))
		}
	}
	for _, h := range []layout.Header{header, wide} {
		for _, props := range cases {
			for _, body := range []string{"", "two teas"} {
				record := sealed(h, props, body)
				log := append(bytes.Clone(record), make([]byte, 1024)...)
				if !sound(log) {
					t.Fatalf("%q is refused", record)
				}
				for bit := range 8 * len(record) {
					if log[bit/8] ^= 1 << (bit % 8); sound(log) {
						t.Fatalf("with properties %q, bit %d of byte %d of %d goes unnoticed", props, bit%8, bit/8, len(record))
					}
					log[bit/8] = record[bit/8]
				}
			}
		}
	}
}

func TestChecksumCopiedByABrokerIsNotDamage(t *testing.T) {
	copied := pair(layout.PropRetryTopic).With(layout.PropChecksum, "1234567890")
	record := layout.AppendRecord(nil, header, "%RETRY%g", copied, []byte("body"))
	if !sound(record) {
		t.Fatal("a retried message is refused")
	}
	record = bytes.Replace(record, []byte("body"), []byte("bodx"), 1)
	if err := must(layout.ParseRecord(record)).Verify(); !errors.Is(err, layout.ErrBodyCRC) {
		t.Fatalf("its damaged body gives %v", err)
	}
}

func TestLongestPropertiesFitRocketMQ(t *testing.T) {
	props := pair("CLUSTER")
	props = props.With("k", strings.Repeat("v", layout.MaxProperties-len(props)-3))
	r := must(layout.ParseRecord(sealed(header, props, "")))
	if len(r.Properties()) != math.MaxInt16 || r.Verify() != nil {
		t.Fatalf("%d bytes of properties: %v", len(r.Properties()), r.Verify())
	}
}

func TestCutRecordIsShort(t *testing.T) {
	record := sealed(header, keyed, "body")
	for n := range record {
		if _, err := layout.ParseRecord(record[:n]); !errors.Is(err, layout.ErrShort) {
			t.Fatalf("%d bytes give %v", n, err)
		}
	}
}

func TestInflationIsCapped(t *testing.T) {
	h := header
	h.SysFlag = layout.FlagCompressed | layout.FlagZstd
	encoder := must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)))
	frames := bytes.Repeat(encoder.EncodeAll(make([]byte, 1<<20), nil), layout.MaxInflated>>20+1)
	got, err := must(layout.ParseRecord(sealed(h, nil, string(frames)))).AppendBody(nil)
	if len(got) > 0 || !errors.Is(err, layout.ErrInflatedLimit) {
		t.Fatalf("%d bytes and %v", len(got), err)
	}
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	var template layout.Template
	var buf, out []byte
	body, keys := make([]byte, 100), 0
	allocs := testing.AllocsPerRun(100, func() {
		template.Reset(header, "orders", keyed)
		buf = template.Append(buf[:0], body, 1, 2)
		r := must(layout.ParseRecord(buf))
		if r.Verify() != nil || len(buf) != template.Size(len(body)) {
			t.Fatal("the record is unsound")
		}
		for name, value := range r.Properties().All() {
			out = append(append(out[:0], name...), value...)
		}
		for key := range r.Properties().IndexKeys() {
			keys += min(int(layout.KeyHash(r.Topic(), key)), 1)
		}
		out = r.ID().Append(must(r.AppendBody(out[:0])))
	})
	if allocs != 0 || keys != 2*101 {
		t.Fatalf("%v allocations a record; %d keys", allocs, keys)
	}
}

func BenchmarkTemplateAppend(b *testing.B) {
	var template layout.Template
	template.Reset(header, "orders", nil)
	var buf []byte
	body := make([]byte, 100)
	b.ReportAllocs()
	for b.Loop() {
		buf = template.Append(buf[:0], body, 1, 2)
	}
}

func BenchmarkParseAndVerify(b *testing.B) {
	record := sealed(header, nil, strings.Repeat("x", 100))
	b.ReportAllocs()
	for b.Loop() {
		if !sound(record) {
			b.Fatal("the record is unsound")
		}
	}
}

func Example() {
	var template layout.Template
	props := layout.Properties(nil).With(layout.PropKeys, "order-7").With(layout.PropTags, "paid")
	template.Reset(layout.Header{StoreHost: netip.MustParseAddrPort("127.0.0.1:10911")}, "orders", props)
	log := template.Append(nil, []byte("two teas"), 0, 0)

	record, err := layout.ParseRecord(log)
	if err == nil {
		err = record.Verify()
	}
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Printf("%s %s %s: %s\n", record.ID(), record.Topic(), record.Properties().Tag(), record.StoredBody())
	// Output: 7F00000100002A9F0000000000000000 orders paid: two teas
}

func TestRecordsSealedTogetherHaveTheirPlannedSizes(t *testing.T) {
	wide := header
	wide.V2, wide.BornHost, wide.StoreHost = true, host6, host6
	var got, want []byte
	for _, h := range []layout.Header{header, wide} {
		for _, props := range []layout.Properties{nil, keyed, pair("CLUSTER")} {
			var template layout.Template
			template.Reset(h, "orders", props)
			start := len(got)
			got, want = template.AppendUnsealed(got, []byte("tea"), 5, 4096), append(want, sealed(h, props, "tea")...)
			if size := layout.SealedSize(&h, "orders", props) + len("tea"); size != len(got)-start {
				t.Errorf("with %q, a record has %d bytes, not %d", props, len(got)-start, size)
			}
		}
	}
	if layout.SealRecords(got); !bytes.Equal(got, want) || !sound(got) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}
