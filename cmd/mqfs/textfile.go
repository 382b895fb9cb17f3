package main

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxTextFileSize = 1 << 20

// readSmallText reads a file of settings as UTF-8, whatever mark it starts with. Its errors leave the path to the caller.
func readSmallText(path string) ([]byte, fs.FileMode, error) {
	path, err := expandHome(path)
	if err != nil {
		return nil, 0, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	decoded := transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, maxTextFileSize+1))
	if len(text) > maxTextFileSize {
		return nil, 0, errors.New("it is over 1 MiB, so it is not a file of settings")
	}
	return text, info.Mode(), err
}
