import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.exception.RemotingException;

/**
 * Sends through one stock producer from many threads: {@code SyncSender TOPIC THREADS NOISE_FILE}.
 *
 * <p>Each line of input is a number of milliseconds to send for. The answer is a line
 * "ACKNOWLEDGED FAILED", then a line "ID QUEUE OFFSET" for each acknowledged message.
 */
public final class SyncSender {
    private static final int BODY_SIZE = 1024;

    private final DefaultMQProducer producer = new DefaultMQProducer("bench");
    private final AtomicLong lastId = new AtomicLong();
    private final AtomicLong failed = new AtomicLong();
    private final String topic;
    private final byte[] noise;

    private record Ack(long id, int queue, long offset) { }

    private SyncSender(String topic, byte[] noise) throws MQClientException {
        this.topic = topic;
        this.noise = noise;
        // A retry would hide a refusal.
        producer.setRetryTimesWhenSendFailed(0);
        // The servers are frozen between runs, and a timeout there would close the connection.
        int never = (int) TimeUnit.DAYS.toMillis(1);
        producer.setHeartbeatBrokerInterval(never);
        producer.setPollNameServerInterval(never);
        producer.start();
    }

    public static void main(String[] args) throws Exception {
        PrintWriter out = new PrintWriter(System.out, false, StandardCharsets.UTF_8);
        System.setOut(System.err); // whatever a library prints stays out of the answers
        SyncSender sender = new SyncSender(args[0], Files.readAllBytes(Path.of(args[2])));
        int threads = Integer.parseInt(args[1]);
        ExecutorService pool = Executors.newFixedThreadPool(threads);
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try {
            for (String line = in.readLine(); line != null; line = in.readLine()) {
                long end = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(Long.parseLong(line));
                Callable<List<Ack>> task = () -> sender.sendUntil(end);
                sender.answer(pool.invokeAll(Collections.nCopies(threads, task)), out);
            }
        } finally {
            pool.shutdownNow();
            sender.producer.shutdown();
        }
    }

    private List<Ack> sendUntil(long end) throws InterruptedException {
        List<Ack> acks = new ArrayList<>();
        while (System.nanoTime() - end < 0) {
            long id = lastId.incrementAndGet();
            try {
                SendResult result = producer.send(new Message(topic, body(id)));
                if (result.getSendStatus() == SendStatus.SEND_OK) {
                    acks.add(new Ack(id, result.getMessageQueue().getQueueId(), result.getQueueOffset()));
                } else {
                    failed.incrementAndGet();
                }
            } catch (MQClientException | MQBrokerException | RemotingException e) {
                failed.incrementAndGet();
            }
        }
        return acks;
    }

    /** The same bytes as appendBody in the load package, which reads them back. */
    private byte[] body(long id) {
        int start = (int) (id * BODY_SIZE % (noise.length - BODY_SIZE));
        return ByteBuffer.allocate(BODY_SIZE).putLong(id).put(noise, start, BODY_SIZE - Long.BYTES).array();
    }

    private void answer(List<Future<List<Ack>>> results, PrintWriter out)
            throws InterruptedException, ExecutionException {
        List<Ack> acks = new ArrayList<>();
        for (Future<List<Ack>> result : results) {
            acks.addAll(result.get());
        }
        out.println(acks.size() + " " + failed.getAndSet(0));
        out.flush();
        for (Ack ack : acks) {
            out.println(ack.id() + " " + ack.queue() + " " + ack.offset());
        }
        out.flush();
    }
}
