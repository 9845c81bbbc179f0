/* Marks the phases of a C, C++ or CUDA program for `powerbench exec` and `powerbench bench --command`.
 *
 *     powerbench_begin("solve");
 *     solve();
 *     powerbench_count("cells", 1e6);
 *     powerbench_end("solve");
 *
 * It needs POSIX, and C99 or C++11. There is nothing to link. Unless POWERBENCH_MARKS is set, a call does nothing.
 * Any thread may call. A mark that cannot be written is dropped, and errno stays as it was.
 *
 * A GPU runs its work later than the host queues it. So in CUDA, use powerbench_begin_on, powerbench_end_on and
 * powerbench_count_on, which make their mark when a stream reaches it. They are defined under nvcc, and wherever
 * CUDA's runtime header was included before this one.
 */
#ifndef POWERBENCH_MARKS_H
#define POWERBENCH_MARKS_H

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

/* A name that is cut to fit is still over the limit for names, so its line is reported, and not taken for another. */
#define POWERBENCH_TEXT_BYTES_ 900

/* Returns the path to append marks to, or NULL if nothing is measuring. */
static inline const char *powerbench_path_(void) {
    const char *path = getenv("POWERBENCH_MARKS");
    return path && *path ? path : NULL;
}

/* Appends a mark with the present time. It takes one write, so the lines of several threads do not mix. The file is
 * opened each time, since a program may close or reuse any descriptor that it does not know of. */
static inline void powerbench_write_(const char *text) {
    const char *path = powerbench_path_();
    char line[POWERBENCH_TEXT_BYTES_ + 64];
    struct timeval now;
    int saved_errno = errno, length, index, file;
    if (!path) return;
    gettimeofday(&now, NULL);
    length = snprintf(line, sizeof line, "%lld.%06ld %s\n", (long long)now.tv_sec, (long)now.tv_usec, text);
    for (index = 0; index < length - 1; index++) {
        if (line[index] == '\n') line[index] = ' ';
    }
    file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK, 0600);
    if (file >= 0) {
        while (write(file, line, (size_t)length) < 0 && errno == EINTR) {
        }
        close(file);
    }
    errno = saved_errno;
}

/* Writes the text of a mark that begins or ends a window. */
static inline void powerbench_edge_text_(char *text, const char *verb, const char *name) {
    snprintf(text, POWERBENCH_TEXT_BYTES_, "%s %.850s", verb, name);
}

/* Writes the text of a count, with a decimal point whatever the program's locale. */
static inline void powerbench_count_text_(char *text, const char *unit, double amount) {
    char number[32], *comma;
    snprintf(number, sizeof number, "%.17g", amount);
    comma = strchr(number, ',');
    if (comma) *comma = '.';
    snprintf(text, POWERBENCH_TEXT_BYTES_, "count %.800s %s", unit, number);
}

/* Begins a window now, inside the innermost one that is open. */
static inline void powerbench_begin(const char *name) {
    char text[POWERBENCH_TEXT_BYTES_];
    if (!powerbench_path_()) return;
    powerbench_edge_text_(text, "begin", name);
    powerbench_write_(text);
}

/* Ends the latest open window of this name now. */
static inline void powerbench_end(const char *name) {
    char text[POWERBENCH_TEXT_BYTES_];
    if (!powerbench_path_()) return;
    powerbench_edge_text_(text, "end", name);
    powerbench_write_(text);
}

/* Adds work to the open window that began last. A unit is one word, such as "tokens". */
static inline void powerbench_count(const char *unit, double amount) {
    char text[POWERBENCH_TEXT_BYTES_];
    if (!powerbench_path_()) return;
    powerbench_count_text_(text, unit, amount);
    powerbench_write_(text);
}

#if defined(__CUDACC__) || defined(CUDART_VERSION)

/* Runs on a thread of CUDA's, once the stream has finished all that was queued before it. */
static inline void CUDART_CB powerbench_reached_(void *text) {
    powerbench_write_((const char *)text);
    free(text);
}

/* Queues a copy of a mark's text in a stream. A stream that is being captured gets none, since a graph would run the
 * function again after it had freed the text. Mark the graph's launch instead. */
static inline void powerbench_queue_(cudaStream_t stream, const char *text) {
    enum cudaStreamCaptureStatus capture;
    char *copy;
    if (cudaStreamIsCapturing(stream, &capture) != cudaSuccess || capture != cudaStreamCaptureStatusNone) return;
    copy = (char *)malloc(strlen(text) + 1);
    if (!copy) return;
    strcpy(copy, text);
    if (cudaLaunchHostFunc(stream, powerbench_reached_, copy) != cudaSuccess) free(copy);
}

/* Begins a window when the stream has finished the work that is queued so far. It does not wait for that. */
static inline void powerbench_begin_on(cudaStream_t stream, const char *name) {
    char text[POWERBENCH_TEXT_BYTES_];
    if (!powerbench_path_()) return;
    powerbench_edge_text_(text, "begin", name);
    powerbench_queue_(stream, text);
}

/* Ends a window in the same way. Wait for the stream before the program exits, or its last marks are never made. */
static inline void powerbench_end_on(cudaStream_t stream, const char *name) {
    char text[POWERBENCH_TEXT_BYTES_];
    if (!powerbench_path_()) return;
    powerbench_edge_text_(text, "end", name);
    powerbench_queue_(stream, text);
}

/* Adds work to the window that is open when the stream gets there. */
static inline void powerbench_count_on(cudaStream_t stream, const char *unit, double amount) {
    char text[POWERBENCH_TEXT_BYTES_];
    if (!powerbench_path_()) return;
    powerbench_count_text_(text, unit, amount);
    powerbench_queue_(stream, text);
}

#endif
#endif
