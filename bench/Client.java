import java.io.BufferedInputStream;
import java.io.FileInputStream;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.zip.CRC32;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * Times the official client on queue 0 of broker-a. Each mode warms up, prints a report and waits to be killed.
 *
 * <pre>
 * NAMESRV send TOPIC SCRATCH LINES SIZE  send a file's lines of SIZE bytes in batches, warming up on the topic SCRATCH
 * NAMESRV pull TOPIC                     pull all bodies
 * </pre>
 */
@SuppressWarnings("deprecation") // the other consumers hand this one's pulls to further threads
public final class Client {
    private static final int[] BATCHES = {1024, 4096, 16384};
    private static final int LIMIT_MILLIS = 30_000;
    private static final CRC32 CHECKSUM = new CRC32();

    /** Moves so many messages, a batch to a request. */
    private interface Work {
        void run(int batch, long count, boolean trial) throws Exception;
    }

    public static void main(String[] args) {
        try {
            System.setProperty("rocketmq.namesrv.addr", args[0]);
            System.out.println(args[1].equals("send") ? send(args[2], args[3], Path.of(args[4]), Integer.parseInt(args[5])) : pull(args[2]));
            Thread.currentThread().join();
        } catch (Throwable e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    /** Tries each size of batch twice, first to warm up, and then times all of the work in the fastest. */
    private static String measure(long count, Work work) throws Exception {
        int best = 0;
        for (int pass = 0; pass < 2; pass++) {
            long least = Long.MAX_VALUE;
            for (int batch : BATCHES) {
                long took = nanos(work, batch, count / 5, true);
                if (took < least) {
                    least = took;
                    best = batch;
                }
            }
        }
        CHECKSUM.reset();
        double seconds = nanos(work, best, count, false) / 1e9;
        return String.format(Locale.ROOT, "report {\"Seconds\":%f,\"Messages\":%d,\"Checksum\":%d,\"Batch\":%d}",
            seconds, count, CHECKSUM.getValue(), best);
    }

    private static long nanos(Work work, int batch, long count, boolean trial) throws Exception {
        long began = System.nanoTime();
        work.run(batch, count, trial);
        return System.nanoTime() - began;
    }

    private static MessageQueue queue(String topic) {
        return new MessageQueue(topic, "broker-a", 0);
    }

    private static String send(String topic, String scratch, Path lines, int size) throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer("bench");
        producer.setSendMsgTimeout(LIMIT_MILLIS);
        producer.start();
        producer.fetchPublishMessageQueues(topic);
        return measure(Files.size(lines) / (size + 1), (batch, count, trial) -> {
            MessageQueue queue = queue(trial ? scratch : topic);
            try (InputStream in = new BufferedInputStream(new FileInputStream(lines.toFile()), 1 << 17)) {
                for (long left = count; left > 0; left -= batch) {
                    List<Message> messages = new ArrayList<>(batch);
                    while (messages.size() < Math.min(batch, left)) {
                        messages.add(new Message(queue.getTopic(), in.readNBytes(size)));
                        in.read(); // the newline
                    }
                    SendResult result = producer.send(messages, queue);
                    if (result.getSendStatus() != SendStatus.SEND_OK) {
                        throw new IllegalStateException(result.getSendStatus().toString());
                    }
                }
            }
        });
    }

    private static String pull(String topic) throws Exception {
        DefaultMQPullConsumer consumer = new DefaultMQPullConsumer("bench");
        consumer.start();
        return measure(consumer.maxOffset(queue(topic)), (batch, count, trial) -> {
            for (long offset = 0; offset < count; ) {
                PullResult pulled = consumer.pull(queue(topic), "*", offset, batch, LIMIT_MILLIS);
                if (pulled.getPullStatus() != PullStatus.FOUND) {
                    throw new IllegalStateException(pulled.toString());
                }
                for (MessageExt m : pulled.getMsgFoundList()) {
                    CHECKSUM.update(m.getBody());
                    CHECKSUM.update('\n');
                }
                offset = pulled.getNextBeginOffset();
            }
        });
    }
}
