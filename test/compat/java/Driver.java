import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import com.alibaba.fastjson.serializer.SerializerFeature;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Hosts stock Java clients for the Go package "driver", which defines the protocol. These sources
 * compile against both 4.9 and 5.x, so they never name a class that moved between the two.
 */
public final class Driver {
    private final Map<String, Client> clients = new ConcurrentHashMap<>();
    private final PrintStream replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);

    private Driver() {
    }

    /** Serves requests until standard input closes. */
    public static void main(String[] args) throws IOException {
        Driver driver = new Driver();
        System.setOut(System.err); // the client library prints now and then
        ExecutorService workers = Executors.newCachedThreadPool();
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        requests.lines().forEach(line -> workers.execute(() -> driver.answer(JSON.parseObject(line))));
        Runtime.getRuntime().halt(0);
    }

    private void answer(JSONObject request) {
        Map<String, Object> reply = new HashMap<>();
        try {
            reply.putAll(serve(request));
        } catch (Exception | LinkageError e) {
            reply.put("error", Convert.error(e));
        }
        reply.put("id", request.getLongValue("id"));
        write(reply);
    }

    private void write(Map<String, Object> reply) {
        replies.println(JSON.toJSONString(reply, SerializerFeature.DisableCircularReferenceDetect));
    }

    private Map<String, Object> serve(JSONObject request) throws Exception {
        String name = request.getString("client");
        String op = request.getString("op");
        if ("open".equals(op)) {
            clients.put(name, open(name, request.getJSONObject("options")));
            return Map.of();
        }
        Client client = clients.get(name);
        if (client == null) {
            throw new IllegalStateException("client " + name + " is not open");
        }
        if ("close".equals(op)) {
            clients.remove(name).close();
            return Map.of();
        }
        return client.serve(op, request);
    }

    private Client open(String name, JSONObject options) throws Exception {
        Consumer<List<MessageExt>> report =
                messages -> write(Map.of("client", name, "messages", Convert.deliveries(messages)));
        String role = options.getString("role");
        return switch (role) {
            case "producer" -> new ProducerClient(name, options);
            case "transactor" -> new TransactorClient(name, options, report);
            case "push" -> new PushClient(name, options, report);
            case "lite" -> new LitePullClient(name, options, report);
            case "pull" -> new PullClient(name, options);
            case "admin" -> new AdminClient(name, options);
            default -> throw new IllegalArgumentException("unknown role " + role);
        };
    }
}
