# The native library finds these by name.
-keep class redpoll.Native { *; }
-keepclassmembers class * implements redpoll.Listener { boolean step(long, long, double); boolean mayTrain(); boolean log(int, byte[]); }
-keep interface redpoll.Listener { *; }
