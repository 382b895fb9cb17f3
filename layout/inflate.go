package layout

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// MaxInflated caps an inflated body, since a few stored kilobytes can describe gigabytes.
const MaxInflated = 64 << 20

// Why a compressed body cannot be given.
var (
	ErrInflate       = errors.New("the compressed body cannot be inflated")
	ErrInflatedLimit = errors.New("the body inflates past the limit of 64 MiB")
)

// AppendBody appends the body as it was produced, inflating it if need be. On an error it appends nothing.
func (r Record) AppendBody(dst []byte) ([]byte, error) {
	if r.SysFlag()&FlagCompressed == 0 {
		return append(dst, r.StoredBody()...), nil
	}
	return inflate(dst, r.StoredBody(), r.SysFlag()&codecMask)
}

func inflate(dst, stored []byte, codec SysFlag) ([]byte, error) {
	if len(stored) == 0 { // which the LZ4 and zstd readers take for an empty stream
		return dst, fmt.Errorf("%w: %w", ErrInflate, io.ErrUnexpectedEOF)
	}
	body, err := inflater(bytes.NewReader(stored), codec)
	if err != nil {
		return dst, fmt.Errorf("%w: %w", ErrInflate, err)
	}
	defer func() { _ = body.Close() }() // reading has reported any error
	out := bytes.NewBuffer(dst)
	n, err := out.ReadFrom(io.LimitReader(body, MaxInflated+1))
	switch {
	case n > MaxInflated:
		return dst, ErrInflatedLimit
	case err != nil:
		return dst, fmt.Errorf("%w: %w", ErrInflate, err)
	}
	return out.Bytes(), nil
}

func inflater(stored io.Reader, codec SysFlag) (io.ReadCloser, error) {
	switch codec {
	case 0, FlagZlib:
		return zlib.NewReader(stored)
	case FlagLZ4:
		return io.NopCloser(lz4.NewReader(stored)), nil
	case FlagZstd:
		d, err := zstd.NewReader(stored, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxInflated))
		if err != nil {
			return nil, err
		}
		return d.IOReadCloser(), nil
	}
	return nil, fmt.Errorf("unknown codec %#x", int32(codec))
}
