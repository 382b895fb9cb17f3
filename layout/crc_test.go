package layout

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestCRCIsTheStandardOneAtEveryLength(t *testing.T) {
	data := make([]byte, 2100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	for start := range 16 {
		for end := start; end <= len(data); end++ {
			if got, want := crc(data[start:end]), crc32.ChecksumIEEE(data[start:end]); got != want {
				t.Fatalf("bytes %d to %d give %08x, not %08x", start, end, got, want)
			}
		}
	}
}

func BenchmarkCRC(b *testing.B) {
	for _, size := range []int{100, 200, 1100, 2000} {
		data := make([]byte, size)
		for name, sum := range map[string]func([]byte) uint32{"ours": crc, "standard": crc32.ChecksumIEEE} {
			b.Run(fmt.Sprint(size, "/", name), func(b *testing.B) {
				for b.Loop() {
					sum(data)
				}
			})
		}
	}
}
