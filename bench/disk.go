package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// warmMemory has the kernel use and free that much page cache. A virtual machine may give its free memory back to
// its host, and then takes several times longer to fill it. Without this, a side's figure would depend on what ran before.
func (b *bench) warmMemory(size int64) error {
	return b.scoped(func() error {
		_, err := b.copyToNewFile("/dev/zero", size, "notrunc")
		return err
	})
}

// dd is the MB/s at which the disk takes as many bytes as the load does in a store, or with conv "notrunc", the page cache.
// Like cat, it reads them from a cached file. They are text, as some disks do not store zeros.
func (l *load) dd(b *bench, conv string) (float64, error) {
	source, err := b.writeFile(lines{int(l.stored())/(l.size+1) + 1, l.size}.writePlain)
	if err == nil {
		err = b.warmMemory(l.stored())
	}
	if err != nil {
		return 0, err
	}
	took, err := b.copyToNewFile(source, l.stored(), conv)
	return float64(l.stored()) / 1e6 / took, err
}

// copyToNewFile returns the seconds that dd takes.
func (b *bench) copyToNewFile(source string, size int64, conv string) (float64, error) {
	dir, err := b.tempDir()
	if err != nil {
		return 0, err
	}
	target := filepath.Join(dir, "file")
	took, err := timed(exec.Command("dd", "if="+source, "of="+target, "bs=1M", fmt.Sprint("count=", size), "iflag=count_bytes", "conv="+conv))
	if info, _ := os.Stat(target); err == nil && (info == nil || info.Size() != size) {
		err = fmt.Errorf("dd has not written %d bytes", size)
	}
	return took, err
}
