# Each function configures a server and its clients, and writes the file "server", which is run for each connection to $PORT.

# serve_ftp lets in whoever knows $PASSWORD, and starts them in the test's directory.
serve_ftp() {
	echo "$PASSWORD" > passwords
	echo "machine 127.0.0.1 login anonymous password $PASSWORD" > .netrc
	chmod 600 passwords .netrc
	cat > vsftpd.conf <<- END
		listen=NO
		run_as_launching_user=YES
		anonymous_enable=YES
		ftp_username=$(id -un)
		anon_root=$PWD
		secure_email_list_enable=YES
		email_password_file=$PWD/passwords
		write_enable=YES
		anon_upload_enable=YES
		anon_mkdir_write_enable=YES
		anon_other_write_enable=YES
		anon_world_readable_only=NO
	END
	echo 'exec vsftpd "$PWD/vsftpd.conf" 2>&1' > server
}

# serve_ssh makes the host "queue" of ssh_config. As root, sshd would need an account and a directory of the system's,
# so a user namespace maps the caller to nobody's id, and nss_wrapper gives that id a name, a home and a shell.
serve_ssh() {
	ssh-keygen -q -t ed25519 -N '' -f host_key
	ssh-keygen -q -t ed25519 -N '' -f user_key
	echo "[127.0.0.1]:$PORT $(< host_key.pub)" > known_hosts
	echo "sender:x:65534:65534::$PWD:/bin/sh" > passwd
	echo 'sender:x:65534:' > group
	cat > sshd_config <<- END
		HostKey $PWD/host_key
		AuthorizedKeysFile $PWD/user_key.pub
		AuthenticationMethods publickey
		StrictModes no
		LogLevel ERROR
		Subsystem sftp $DEBIAN/usr/lib/openssh/sftp-server
	END
	cat > ssh_config <<- END
		Host queue
		HostName 127.0.0.1
		Port $PORT
		User sender
		IdentityFile $PWD/user_key
		IdentitiesOnly yes
		UserKnownHostsFile $PWD/known_hosts
		KexAlgorithms curve25519-sha256
		BatchMode yes
	END
	cat > server <<- 'END'
		exec unshare --map-user=65534 --map-group=65534 \
			env LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD="$PWD/passwd" NSS_WRAPPER_GROUP="$PWD/group" \
			"$DEBIAN/usr/sbin/sshd" -i -e -f "$PWD/sshd_config"
	END
}

# serve_smb shares the mount as //127.0.0.1/mq, with guests.
serve_smb() {
	mkdir samba
	{
		echo '[global]'
		printf "%s = $PWD/samba\n" {lock,state,cache,pid}' directory' {private,ncalrpc}' dir'
		cat <<- END
			log file = $PWD/server.log
			interfaces = 127.0.0.1
			bind interfaces only = yes
			disable netbios = yes
			load printers = no
			# Each connection has its own smbd, and could come before that has started its notify daemon.
			change notify = no
			map to guest = bad user
			guest account = $(id -un)
			[mq]
			path = $PWD/mnt
			guest ok = yes
			read only = no
		END
	} > smb.conf
	echo 'exec smbd --no-process-group --configfile="$PWD/smb.conf" --log-basename="$PWD/samba"' > server
}
