import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMachineRoomNearby;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueByMachineRoom;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueConsistentHash;
import org.apache.rocketmq.common.message.MessageQueue;

/** Answers lines of "strategy self members brokers queues" with the indexes of self's queues. */
public final class Allocations {
    private static final int FEW_POINTS = 3;

    private Allocations() {
    }

    /** Answers until standard input closes. */
    public static void main(String[] args) {
        var cases = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        cases.lines().forEach(line -> System.out.println(allocate(line.split(" "))));
    }

    private static List<Integer> allocate(String[] words) {
        List<MessageQueue> queues = new ArrayList<>();
        for (String broker : words[3].split(",")) {
            for (int id = 0; id < Integer.parseInt(words[4]); id++) {
                queues.add(new MessageQueue("t", broker, id));
            }
        }
        List<MessageQueue> own = strategy(words[0]).allocate("g", words[1], queues, List.of(words[2].split(",")));
        return own.stream().map(queues::indexOf).sorted().toList();
    }

    private static AllocateMessageQueueStrategy strategy(String name) {
        return switch (name) {
            case "evenly" -> new AllocateMessageQueueAveragely();
            case "turn" -> new AllocateMessageQueueAveragelyByCircle();
            case "hash" -> new AllocateMessageQueueConsistentHash();
            case "hash3" -> new AllocateMessageQueueConsistentHash(FEW_POINTS);
            case "rooms" -> inRooms();
            case "nearby" -> new AllocateMachineRoomNearby(new AllocateMessageQueueAveragely(), new RoomByPrefix());
            default -> throw new IllegalArgumentException("unknown strategy " + name);
        };
    }

    private static AllocateMessageQueueStrategy inRooms() {
        var strategy = new AllocateMessageQueueByMachineRoom();
        strategy.setConsumeridcs(Set.of("r0", "r2"));
        return strategy;
    }

    private static final class RoomByPrefix implements AllocateMachineRoomNearby.MachineRoomResolver {
        @Override
        public String brokerDeployIn(MessageQueue queue) {
            return queue.getBrokerName().split("@")[0];
        }

        @Override
        public String consumerDeployIn(String id) {
            return id.split("@")[0];
        }
    }
}
