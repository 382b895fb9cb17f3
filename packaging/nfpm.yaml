# The .deb. packaging/build sets the variables and fills dist/stage.
name: mqfs
arch: ${ARCH}
version: ${VERSION}
version_schema: none
maintainer: ${MAINTAINER}
section: utils
priority: optional
license: Apache-2.0
description: |
  durable message queue that you use as files
  mqfs mounts a message store through FUSE: echo produces, cat and grep read,
  and rm cleans up. The store has Apache RocketMQ's on-disk format.
depends: [fuse3, passwd]
umask: 0o022

contents:
  - {src: "dist/mqfs-linux-${ARCH}", dst: /usr/bin/mqfs, expand: true, file_info: {mode: 0o755}}
  - {src: ../bin/mqfs, dst: /usr/sbin/mount.mqfs, type: symlink}
  - {src: ../bin/mqfs, dst: /usr/sbin/mount.fuse.mqfs, type: symlink}
  - {src: packaging/mqfs.service, dst: /usr/lib/systemd/system/mqfs.service}
  - {src: packaging/mqfs.default, dst: /etc/default/mqfs, type: config}
  - {src: dist/stage/mqfs.1.gz, dst: /usr/share/man/man1/mqfs.1.gz}
  - {src: ../man1/mqfs.1.gz, dst: /usr/share/man/man8/mount.mqfs.8.gz, type: symlink}
  - {src: ../man1/mqfs.1.gz, dst: /usr/share/man/man8/mount.fuse.mqfs.8.gz, type: symlink}
  - {src: dist/stage/completion.bash, dst: /usr/share/bash-completion/completions/mqfs}
  - {src: dist/stage/completion.zsh, dst: /usr/share/zsh/vendor-completions/_mqfs}
  - {src: dist/stage/completion.fish, dst: /usr/share/fish/vendor_completions.d/mqfs.fish}
  - {src: dist/NOTICES, dst: /usr/share/doc/mqfs/copyright}
  - {src: README.md, dst: /usr/share/doc/mqfs/README.md}
  - {src: docs/*.md, dst: /usr/share/doc/mqfs/docs/}
  - {src: docs/performance.svg, dst: /usr/share/doc/mqfs/docs/performance.svg}

scripts:
  postinstall: packaging/deb/postinst
  preremove: packaging/deb/prerm
  postremove: packaging/deb/postrm
