package fusefs

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"mqfs/backend"
	"mqfs/fusefs/internal/loop"
	"mqfs/internal/mounting"
)

const fsType = "mqfs"

// labelOption matches the options that give a mount an SELinux label. Quotes protect a label's commas.
var labelOption = regexp.MustCompile(`^(fs|def|root)?context=([^",]+|"[^"]+")$`)

// CheckKernelOption reports why an option cannot go in Options.KernelOptions.
func CheckKernelOption(option string) error {
	if option == "ro" || option == "noexec" || labelOption.MatchString(option) {
		return nil
	}
	return errors.New(`give ro, noexec, or an SELinux label as context=, fscontext=, defcontext= or rootcontext=, in double quotes if it has a comma`)
}

func protocolOptions(fs *fileSystem) *fuse.MountOptions {
	return &fuse.MountOptions{
		Name:     fsType,
		MaxWrite: loop.MaxWrite,
		// RELEASE is a background request, and past this many the kernel would let others overtake it.
		MaxBackground:      16 << 10,
		DisableReadDirPlus: true,
		DisableXAttrs:      true,
		EnableLocks:        true,
		// The umask is applied here, so that mkdir -m can be told from a plain mkdir.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_DIRECT_IO_ALLOW_MMAP | fuse.CAP_DONT_MASK,
		// Read-ahead for sendfile must find the end of a file in order, or it pads the file with zeros.
		SyncRead:     true,
		PanicHandler: fs.panicked,
		Logger:       slog.NewLogLogger(fs.log.Handler(), slog.LevelDebug),
	}
}

func describeMount(dir string, b backend.Backend, o Options) mounting.Mount {
	m := mounting.Mount{Dir: dir, Type: fsType, Options: append(usableOptions(o.KernelOptions), fmt.Sprint("max_read=", loop.MaxWrite))}
	if o.Group != nil {
		m.Options = append(m.Options, "allow_other")
	}
	if status := b.Capabilities().Status; status != nil {
		m.Source = status().Dir
	}
	return m
}

// usableOptions drops SELinux labels as mount(8) does, where the kernel would refuse them.
func usableOptions(options []string) []string {
	return slices.DeleteFunc(slices.Clone(options), func(option string) bool { return labelOption.MatchString(option) && !hasSELinux() })
}

// hasSELinux is a variable for tests.
var hasSELinux = func() bool { return unix.Access("/sys/fs/selinux/enforce", unix.F_OK) == nil }
