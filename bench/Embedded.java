import java.io.BufferedInputStream;
import java.io.FileInputStream;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.zip.CRC32;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExtBrokerInner;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.GetMessageResult;
import org.apache.rocketmq.store.PutMessageResult;
import org.apache.rocketmq.store.config.FlushDiskType;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.stats.BrokerStatsManager;

/**
 * Drives RocketMQ 5's store in this process, with async flush. Each mode prints a report and waits to be killed.
 *
 * <pre>
 * put   STORE LINES SIZE KEYED              time the puts of a file of lines, each of SIZE bytes and a newline
 * read  STORE LINES SIZE KEYED              put them, then time copying out their bodies
 * fill  STORE COUNT SIZE KEYED clean|killed put as many messages
 * start STORE clean|killed                  time the start on an existing store
 * </pre>
 */
public final class Embedded {
    private static final String TOPIC = "bench";
    private static final InetSocketAddress HOST = new InetSocketAddress("127.0.0.1", 10911);
    private static final int WARM_UP_PUTS = 300_000, WARM_UP_READS = 3_000_000, READ_BATCH = 1024;
    private static final int BODY_SIZE_AT = 84; // in a record with IPv4 hosts

    private final DefaultMessageStore store;
    private long next;

    public static void main(String[] args) {
        try {
            System.out.println(switch (args[0]) {
                case "put", "read" -> bulk(args[0], args[1], Path.of(args[2]), Integer.parseInt(args[3]), Boolean.parseBoolean(args[4]));
                case "fill" -> fill(args[1], Long.parseLong(args[2]), Integer.parseInt(args[3]), Boolean.parseBoolean(args[4]), args[5]);
                case "start" -> start(args[1], args[2]);
                default -> throw new IllegalArgumentException("there is no mode " + args[0]);
            });
            Thread.currentThread().join();
        } catch (Throwable e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private static String bulk(String mode, String dir, Path lines, int size, boolean keyed) throws Exception {
        long count = Files.size(lines) / (size + 1);
        if (mode.equals("put")) {
            Embedded scratch = new Embedded(dir + "/warm-up");
            scratch.putLines(lines, Math.min(count, WARM_UP_PUTS), size, keyed);
            scratch.store.shutdown();
            scratch.store.destroy();
            sync();
        }
        Embedded e = new Embedded(dir + "/store");
        long began = System.nanoTime();
        e.putLines(lines, count, size, keyed);
        long took = System.nanoTime() - began;
        CRC32 sum = new CRC32();
        e.copyOut(sum::update);
        if (keyed && e.store.queryMessage(TOPIC, key(count - 1), 1, 0, Long.MAX_VALUE).getMessageBufferList().isEmpty()) {
            throw new IllegalStateException("the last key is not in the Index");
        }
        if (mode.equals("read")) {
            sync();
            for (long read = 0; read < WARM_UP_READS; read += count) {
                e.copyOut(chunk -> { });
            }
            began = System.nanoTime();
            long bytes = e.copyOut(chunk -> { });
            took = System.nanoTime() - began;
            if (bytes != Files.size(lines)) {
                throw new IllegalStateException("the timed read gave " + bytes + " bytes");
            }
        }
        return e.report(took, sum.getValue(), "killed");
    }

    private static String fill(String dir, long count, int size, boolean keyed, String ending) throws Exception {
        Embedded e = new Embedded(dir);
        byte[] body = new byte[size];
        Arrays.fill(body, (byte) '.');
        long began = System.nanoTime();
        for (long i = 0; i < count; i++) {
            e.put(body, keyed);
        }
        e.awaitDispatch();
        return e.report(System.nanoTime() - began, 0, ending);
    }

    private static String start(String dir, String ending) throws Exception {
        long began = System.nanoTime();
        Embedded e = new Embedded(dir);
        e.awaitDispatch();
        return e.report(System.nanoTime() - began, 0, ending);
    }

    private Embedded(String dir) throws Exception {
        MessageStoreConfig config = new MessageStoreConfig();
        config.setStorePathRootDir(dir);
        config.setFlushDiskType(FlushDiskType.ASYNC_FLUSH);
        config.setHaListenPort(0);
        config.setCleanFileForciblyEnable(false);
        config.setOsPageCacheBusyTimeOutMills(600_000);
        // The default limits suit replies over a network, and would slow a reader in the same process.
        config.setMaxTransferCountOnMessageInMemory(READ_BATCH);
        config.setMaxTransferBytesOnMessageInMemory(4 << 20);
        store = new DefaultMessageStore(config, new BrokerStatsManager("DefaultCluster", false),
            (a, b, c, d, e, f, g) -> { }, new BrokerConfig(), new ConcurrentHashMap<>());
        if (!store.load()) {
            throw new IllegalStateException("cannot load " + dir);
        }
        store.start();
    }

    /** Returns once every message can be read, as it can when a write to mqfs returns. */
    private void putLines(Path lines, long count, int size, boolean keyed) throws Exception {
        try (InputStream in = new BufferedInputStream(new FileInputStream(lines.toFile()), 128 << 10)) {
            byte[] body = new byte[size];
            for (long i = 0; i < count; i++) {
                in.readNBytes(body, 0, size);
                in.read();
                put(body, keyed);
            }
        }
        awaitDispatch();
    }

    private static String key(long number) {
        return "key-" + number;
    }

    private void put(byte[] body, boolean keyed) {
        MessageExtBrokerInner message = new MessageExtBrokerInner();
        message.setTopic(TOPIC);
        if (keyed) {
            message.setKeys(key(next++));
        }
        message.setPropertiesString(MessageDecoder.messageProperties2String(message.getProperties()));
        message.setBody(body);
        message.setBornHost(HOST);
        message.setStoreHost(HOST);
        PutMessageResult result = store.putMessage(message);
        if (!result.isOk()) {
            throw new IllegalStateException(result.toString());
        }
    }

    private void awaitDispatch() throws InterruptedException {
        while (store.dispatchBehindBytes() > 0) {
            Thread.sleep(1);
        }
    }

    /** Copies the bodies as lines into a buffer like cat's, decoding and verifying nothing, and counts the bytes. */
    private long copyOut(Consumer<ByteBuffer> sink) {
        byte[] chunk = new byte[128 << 10];
        long total = 0;
        int used = 0;
        for (long offset = 0, end = store.getMaxOffsetInQueue(TOPIC, 0); offset < end; ) {
            GetMessageResult batch = store.getMessage("reader", TOPIC, 0, offset, READ_BATCH, null);
            if (batch.getMessageCount() == 0) {
                throw new IllegalStateException("at offset " + offset + ": " + batch);
            }
            for (ByteBuffer record : batch.getMessageBufferList()) {
                int size = record.getInt(BODY_SIZE_AT);
                if (used + size >= chunk.length) {
                    sink.accept(ByteBuffer.wrap(chunk, 0, used));
                    used = 0;
                }
                record.get(BODY_SIZE_AT + 4, chunk, used, size);
                used += size;
                chunk[used++] = '\n';
                total += size + 1;
            }
            offset = batch.getNextBeginOffset();
            batch.release();
        }
        sink.accept(ByteBuffer.wrap(chunk, 0, used));
        return total;
    }

    private static void sync() throws Exception {
        new ProcessBuilder("sync").start().waitFor();
    }

    private String report(long nanos, long checksum, String ending) {
        long messages = store.getConsumeQueueTable().values().stream()
            .flatMap(topic -> topic.values().stream()).mapToLong(queue -> queue.getMaxOffsetInQueue()).sum();
        String report = "report {\"Seconds\":%s,\"Messages\":%s,\"LogBytes\":%s,\"Checksum\":%s}"
            .formatted(nanos / 1e9, messages, store.getMaxPhyOffset(), checksum);
        if (ending.equals("clean")) {
            store.shutdown();
        }
        return report;
    }
}
