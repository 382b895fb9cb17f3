//go:build !amd64

package layout

import "hash/crc32"

func crc(b []byte) uint32 { return crc32.ChecksumIEEE(b) }
