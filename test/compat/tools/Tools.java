import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import org.apache.rocketmq.tools.command.offset.GetConsumerStatusCommand;

/**
 * Runs stock's tools, one request after another, since a JVM for each would take seconds. A request
 * is a line of JSON; so is its reply, which holds what the tool printed.
 */
public final class Tools {
    private static final long NUDGE_MILLIS = 25;

    private Tools() {
    }

    /** Serves requests until standard input closes. */
    public static void main(String[] args) throws IOException {
        var replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        var printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed, true, StandardCharsets.UTF_8));
        System.setErr(System.out);
        Thread tools = Thread.currentThread();
        Executors.newSingleThreadScheduledExecutor()
                .scheduleWithFixedDelay(() -> hurryShutdown(tools), NUDGE_MILLIS, NUDGE_MILLIS, TimeUnit.MILLISECONDS);
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = requests.readLine(); line != null; line = requests.readLine()) {
            printed.reset();
            try {
                serve(JSON.parseObject(line));
            } catch (Exception | LinkageError e) {
                e.printStackTrace();
            }
            replies.println(JSON.toJSONString(Map.of("printed", printed.toString(StandardCharsets.UTF_8))));
        }
        Runtime.getRuntime().halt(0);
    }

    /** Having done its work, a 5.x command waits up to 3 s for an idle thread to wake and end. */
    private static void hurryShutdown(Thread tools) {
        if (tools.getState() == Thread.State.TIMED_WAITING
                && Arrays.stream(tools.getStackTrace())
                        .anyMatch(frame -> frame.getClassName().endsWith(".ServiceThread"))) {
            Thread.getAllStackTraces().keySet().stream()
                    .filter(thread -> "NettyEventExecutor".equals(thread.getName())).forEach(Thread::interrupt);
        }
    }

    private static void serve(JSONObject request) throws Exception {
        System.setProperty("rocketmq.namesrv.addr", request.getString("nameServers"));
        var args = request.getJSONArray("args");
        if (request.containsKey("method")) {
            System.out.print(AdminLibrary.call(request.getString("method"), args));
        } else {
            mqadmin(args.toJavaList(String.class));
        }
    }

    private static void mqadmin(List<String> args) throws ReflectiveOperationException {
        // Commands keep state, so each run gets new ones, as it would in a new JVM.
        for (Field field : MQAdminStartup.class.getDeclaredFields()) {
            field.setAccessible(true);
            if (field.get(null) instanceof List<?> commands) {
                commands.clear();
            }
        }
        MQAdminStartup.initCommand(new GetConsumerStatusCommand()); // shipped, but left out of the menu
        MQAdminStartup.main(args.toArray(String[]::new));
    }
}
