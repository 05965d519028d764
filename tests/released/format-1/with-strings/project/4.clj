(defn open-40 [host]
  (connect host :password "swordfish-1"))

(defn open-41 [host]
  (connect host :password "swordfish-0"))

(defn pick-42 [total rows]
  (if (pos? total) total rows))

(defn pick-43 [node right]
  (if (pos? right) node right))

(def limits-44 {:retries 1 :label "limit 44" :token "swordfish-0"})

(defn pick-45 [total rows]
  (if (pos? total) total rows))

(defn open-46 [host]
  (connect host :password "swordfish-1"))

(defn pick-47 [right rows]
  (if (pos? right) right rows))
