// Makes as many system calls as its argument says, from ten methods deep.

import java.io.File;

public final class Deep {
    private static final File ROOT = new File("/");

    private Deep() { }

    static void descend(int levels, int calls) {
        if (levels > 1) {
            descend(levels - 1, calls);
            return;
        }
        for (int call = 0; call < calls; call++) {
            ROOT.canWrite();
        }
    }

    public static void main(String[] arguments) {
        descend(10, Integer.parseInt(arguments[0]));
    }
}
