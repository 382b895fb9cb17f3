package main

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
)

// lines stands for count different bodies of size bytes, the same for every system.
type lines struct{ count, size int }

// recordOverhead is what mqfs adds to a body in the topic "bench", without a key.
const recordOverhead = 116

// bulk is as many lines as make --size bytes of mqfs's log.
func (b *bench) bulk(size int) lines { return lines{int(b.size) / (size + recordOverhead), size} }

// bodies yields each number and its body, which is valid until the next.
func (l lines) bodies(yield func(int, []byte) bool) {
	const variants = 1 << 12
	random := rand.New(rand.NewPCG(1, 1))
	letters := make([]byte, variants+l.size)
	for i := range letters {
		letters[i] = 'a' + byte(random.IntN(26))
	}
	body := make([]byte, l.size)
	for i := range l.count {
		copy(body, letters[i%variants:])
		strconv.AppendInt(body[:0], int64(i), 10)
		if !yield(i, body) {
			return
		}
	}
}

func (l lines) writePlain(w *bufio.Writer) {
	for _, body := range l.bodies {
		_, _ = w.Write(body)
		_ = w.WriteByte('\n')
	}
}

// writeKeyed writes JSON Lines with the keys that Embedded.java gives.
func (l lines) writeKeyed(w *bufio.Writer) {
	for i, body := range l.bodies {
		_, _ = fmt.Fprintf(w, `{"body":"%s","keys":["key-%d"]}`+"\n", body, i)
	}
}

func (l lines) bytes() int64 { return int64(l.count) * int64(l.size+1) }

func (l lines) rate(seconds float64) float64 { return float64(l.count) / seconds }

// match checks what a system gave back: the number of messages, and the CRC-32 of their bodies as lines.
func (l lines) match(count int64, checksum uint32) error {
	sum := crc32.NewIEEE()
	w := bufio.NewWriterSize(sum, 1<<16)
	l.writePlain(w)
	_ = w.Flush() // a hash takes all
	if count != int64(l.count) || checksum != sum.Sum32() {
		return fmt.Errorf("it holds %d messages with checksum %08x, but was given %d with %08x", count, checksum, l.count, sum.Sum32())
	}
	return nil
}

// writeFile makes a file that is both cached and on disk. As w keeps its first error, fill need not check.
func (b *bench) writeFile(fill func(w *bufio.Writer)) (path string, err error) {
	dir, err := b.tempDir()
	if err != nil {
		return "", err
	}
	file, err := os.Create(filepath.Join(dir, "input"))
	if err != nil {
		return "", err
	}
	w := bufio.NewWriterSize(file, 1<<20)
	fill(w)
	return file.Name(), errors.Join(w.Flush(), file.Sync(), file.Close())
}
