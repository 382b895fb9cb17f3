package remoting

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A frame is its length, a word with the header's encoding and length, the header, and the body.
const (
	// MaxReply bounds a reply. Servers send at most 16 MiB unless they are set up for larger messages.
	MaxReply = 65 << 20

	prefixSize    = 8
	maxHeaderSize = 1<<24 - 1
	jsonHeader    = 0
	binaryHeader  = 1
	replyFlag     = 1
	languageGo    = 9
	// http2Settings follows the length in the first frame of an HTTP/2 server. Here it would mean that there is no header.
	http2Settings = "\x04\x00\x00\x00\x00"
	// version is that of RocketMQ 4.9.8. Servers choose by it how to answer and what a signature covers.
	version = 409
	// Version5 is that of RocketMQ 5.0.0.
	Version5 = 413
)

var (
	be = binary.BigEndian

	errGarbled = errors.New("its reply is not in RocketMQ's protocol")
	// ErrHTTP2 means that the server speaks HTTP/2, as one of gRPC does.
	ErrHTTP2 = errors.New("it speaks HTTP/2")
)

// Command is a request or a reply. A field with an empty value is not sent.
type Command struct {
	Code   int
	Fields map[string]string
	Remark string
	Body   []byte
	// Version is, in a reply, the server's release, as its place in RocketMQ's list of them.
	Version int
}

// frame is a command as it travels.
type frame struct {
	Command
	id    int32 // pairs a reply with its request
	flags int32
}

// head returns all of the frame that comes before its body.
func (f frame) head() []byte {
	b := make([]byte, prefixSize, 256)
	b = append(be.AppendUint16(b, uint16(f.Code)), languageGo)
	b = be.AppendUint16(b, version)
	b = be.AppendUint32(be.AppendUint32(b, uint32(f.id)), uint32(f.flags))
	b = append(be.AppendUint32(b, uint32(len(f.Remark))), f.Remark...)
	b = be.AppendUint32(b, 0)
	fields := len(b)
	for name, value := range f.Fields {
		b = append(be.AppendUint16(b, uint16(len(name))), name...)
		b = append(be.AppendUint32(b, uint32(len(value))), value...)
	}
	be.PutUint32(b[fields-4:], uint32(len(b)-fields))
	be.PutUint32(b, uint32(len(b)-4+len(f.Body)))
	be.PutUint32(b[4:], binaryHeader<<24|uint32(len(b)-prefixSize))
	return b
}

// readFrame returns io.EOF only between frames.
func readFrame(r io.Reader) (f frame, err error) {
	var prefix [prefixSize]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return f, err
	}
	size := int64(be.Uint32(prefix[:])) - 4
	encoding, headerSize := prefix[4], int64(be.Uint32(prefix[4:])&maxHeaderSize)
	switch {
	case string(prefix[3:]) == http2Settings:
		return f, ErrHTTP2
	case encoding > binaryHeader || headerSize > size:
		return f, errGarbled
	case size > MaxReply:
		return f, fmt.Errorf("its reply of %d bytes is past the limit of %d", size, MaxReply)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(r, data); err == io.EOF {
		return f, io.ErrUnexpectedEOF
	} else if err != nil {
		return f, err
	}
	if encoding == jsonHeader {
		f, err = parseJSONHeader(data[:headerSize])
	} else {
		f, err = parseBinaryHeader(data[:headerSize])
	}
	f.Body = data[headerSize:]
	return f, err
}

func parseJSONHeader(text []byte) (frame, error) {
	var h struct {
		Code    *int              `json:"code"`
		ID      int32             `json:"opaque"`
		Flags   int32             `json:"flag"`
		Version int               `json:"version"`
		Remark  string            `json:"remark"`
		Fields  map[string]string `json:"extFields"`
	}
	if json.Unmarshal(text, &h, jsontext.AllowInvalidUTF8(true)) != nil || h.Code == nil {
		return frame{}, errGarbled
	}
	return frame{Command{Code: *h.Code, Fields: h.Fields, Remark: h.Remark, Version: h.Version}, h.ID, h.Flags}, nil
}

func parseBinaryHeader(b []byte) (frame, error) {
	const fixed = 13 // code, language, version, id, flags
	if len(b) < fixed {
		return frame{}, errGarbled
	}
	f := frame{Command{Code: int(int16(be.Uint16(b))), Version: int(be.Uint16(b[3:]))}, int32(be.Uint32(b[5:])), int32(be.Uint32(b[9:]))}
	remark, rest, _ := CutSized(b[fixed:], 4)
	fields, _, ok := CutSized(rest, 4)
	f.Remark, f.Fields = string(remark), map[string]string{}
	for ok && len(fields) > 0 {
		var name, value []byte
		name, rest, _ = CutSized(fields, 2)
		value, fields, ok = CutSized(rest, 4)
		f.Fields[string(name)] = string(value)
	}
	if !ok {
		return frame{}, errGarbled
	}
	return f, nil
}

// CutSized takes from b an item that follows its length, of width bytes. On failure nothing is left, so a next cut fails too.
func CutSized(b []byte, width int) (item, rest []byte, ok bool) {
	if len(b) < width {
		return nil, nil, false
	}
	var size int64
	for _, digit := range b[:width] {
		size = size<<8 | int64(digit)
	}
	if b = b[width:]; size > int64(len(b)) {
		return nil, nil, false
	}
	return b[:size], b[size:], true
}
