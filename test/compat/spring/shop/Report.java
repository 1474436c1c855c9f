package shop;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.stereotype.Component;

/** Appends events to the file that the test reads: time, source and text, with tabs between. */
@Component
final class Report {
    private final Path file;

    Report(@Value("${shop.report}") String file) {
        this.file = Path.of(file);
    }

    synchronized void add(String source, String text) {
        String line = System.currentTimeMillis() + "\t" + source + "\t" + text + "\n";
        try {
            Files.writeString(file, line, StandardOpenOption.APPEND);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
